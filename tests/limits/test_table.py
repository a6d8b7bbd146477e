"""docs/reference/limits.md says what the code does."""

import re
from fractions import Fraction
from pkgutil import resolve_name

import pytest

from tests.support.project import ROOT

UNITS = {"": 1, "bytes": 1, "s": 1, "days": 86400, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
TRACES = "simulate.traces.values"
# A number stands for a limit without a name. The tests that exceed it have the same one.
CODE = {
    "Size of the file": "config.loading:MAX_BYTES",
    "Keys and values, with aliases expanded": "config.syntax:MAX_VALUES",
    "Text with aliases expanded, or text from variables": "config.syntax:MAX_CHARACTERS",
    "Depth of nesting in the file": "config.syntax:MAX_DEPTH",
    "Pools, or profiles": "config.document:MAX_NAMES",
    "Rules in a pool": "config.rules:MAX_RULES",
    "Errors in one report": "config.problems:MAX_PROBLEMS",
    "Size of a resource's spec, as JSON": "config.resources:MAX_BYTES",
    "Resources in a namespace": "app.resource_source:MAX_IN_NAMESPACE",
    "Any count in a setting": "model.units:MAX_COUNT",
    "Any duration in a setting": "model.units:MAX_SECONDS",
    "Characters in a formula": "signals.formula.expression:MAX_LENGTH",
    "Nesting in a formula": "signals.formula.expression:MAX_DEPTH",
    "Characters in a cron expression": 500,
    "Characters in a label selector": "kube.selector:_LONGEST",
    "Characters in a glob": 1024,
    "Alternatives in a glob": "signals.object_storage.glob:MAX_ALTERNATIVES",
    "A reply over HTTP, after decompression": "signals._common.http:MAX_REPLY",
    "Redirects of one read": "signals._common.http:MAX_REDIRECTS",
    "A [worker's page of metrics](worker-metric.md), after decompression": (
        "signals.worker_metric.scraping:MAX_PAGE"
    ),
    "Series of one metric on that page": "signals.replies:MAX_SERIES",
    "Redis keys that match a pattern": "signals.redis.keys:MAX_KEYS",
    "RabbitMQ queues that match a pattern": "signals.rabbitmq.api:MAX_QUEUES",
    "Service Bus queues or subscriptions that a pattern is tried on": (
        "signals.azure_service_bus.administration:MAX_ENTITIES"
    ),
    "NATS servers that are searched for a leader": "signals.nats.monitor:MAX_PEERS",
    "A credential's file": "control.credentials:MAX_BYTES",
    "A request's first line, or one header": "server.connections:MAX_LINE",
    "Headers in a request": "server.connections:MAX_HEADERS",
    "A request's body, before or after decompression": "api.routes:MAX_BODY",
    "The body of a request about jobs": "kinds.jobs.job_routes:LARGE_BODY",
    "Values in a body": "server.bodies:MAX_VALUES",
    "Nesting in a body": 200,
    "CloudEvents in a batch": "server.payloads:MAX_BATCH",
    "A message from KEDA": "server.scaler:MAX_MESSAGE",
    "Characters in a hold's name": "server.routes.pools:MAX_HOLD_NAME",
    "Holds of one worker": "control.declared:MAX_HOLDS",
    "Jobs or ids in one request": "kinds.jobs.job_routes:MAX_BATCH",
    "Jobs on a page of the list": 1000,
    "A command with its `env`": "kinds.jobs.submit_routes:MAX_JOB",
    "A job's parameters": "model.submitted:MAX_PARAMETERS",
    "A job's result": "evaluator.result:MAX_RESULT",
    "Nesting in a result": "kinds.jobs.results:MAX_DEPTH",
    "Ids or keys in a job's `after`": "kinds.jobs.submit_routes:MAX_AFTER",
    "Prerequisites of all the jobs in one request": "kinds.jobs.queries.linking:MAX_DEPENDENCIES",
    "Characters in a name or key": "model.units:MAX_LABEL",
    "Applications of a job": 50,
    "Projects": "kinds.jobs.queries.definitions:MAX_PROJECTS",
    "Task definitions": "kinds.jobs.queries.definitions:MAX_DEFINITIONS",
    "A sweep's file": "cli._sweep_file:MAX_BYTES",
    "A sweep's rows": "cli._sweep_file:MAX_ROWS",
    "A sweep's columns": "cli._sweep_file:MAX_COLUMNS",
    "Characters in a sweep's line, or in a row of JSON": "support.tables:MAX_LINE",
    "A job's inputs, or its patterns of outputs": "kinds.jobs.submit_routes:MAX_PATHS",
    "Files in one input, or in a job's outputs": "model.files:MAX_FILES",
    "Total size of those files": "model.files:MAX_BYTES",
    "Chunks in those files": "model.files:MAX_CHUNKS",
    "One chunk": "model.files:CHUNK",
    "Characters in a path": "model.files:MAX_PATH",
    "Time to upload or download one chunk of a file": "kinds.jobs.file_routes:CHUNK_TIMEOUT",
    "Chunks in transfer for one team (further chunks wait)": "kinds.jobs.files:TRANSFERS_AT_ONCE",
    "Tenants in a pool": "kinds.shards.tenants:MAX_TENANTS",
    "Vreplicas in a pool": "kinds.shards.tenant:MAX_VREPLICAS",
    "A tenant's `config`, or its `node_selector`": "kinds.shards.tenant:MAX_CONFIG",
    "Nesting in `config`": "kinds.shards.tenant:MAX_CONFIG_DEPTH",
    "Labels in `node_selector`": "kinds.shards.tenant:MAX_LABELS",
    "A tenant's rules": "kinds.shards.tenant:MAX_RULES",
    "Size of the input file": "cli.place:MAX_BYTES",
    "Values in the input file": "cli.place:MAX_VALUES",
    "Workers": "placement.scenario:MAX_WORKERS",
    "Zones": "placement.scenario:MAX_ZONES",
    "Tenants": "placement.scenario:MAX_TENANTS",
    "Vreplicas": "placement.scenario:MAX_VREPLICAS",
    "Distinct selectors": "placement.scenario:MAX_SELECTORS",
    "Size of a trace, after decompression": f"{TRACES}:MAX_BYTES",
    "One JSON document": f"{TRACES}:MAX_DOCUMENT",
    "Rows": f"{TRACES}:MAX_ROWS",
    "Requests": f"{TRACES}:MAX_REQUESTS",
    "Characters in a line": "support.tables:MAX_LINE",
    "Columns": f"{TRACES}:MAX_COLUMNS",
    "Time that a trace covers": "model.units:MAX_SECONDS",
    "Duration of one request": "simulate.traces.rows:_MAX_DURATION",
    "A request's first line and headers together (431)": "proxy.wire:MAX_HEAD",
    "Pipelined requests (429)": "proxy.downstream:MAX_PIPELINED",
    "A JSON body that is [routed by its model](../concepts/routing.md#models) (413)": (
        "proxy.model_api:MAX_BODY"
    ),
    "Commas and opening brackets in such a body (413)": "proxy.model_api:_MAX_VALUES",
    "Total of such bodies over 64 KiB that wait on one port of one proxy (503)": (
        "proxy.dispatcher:MAX_HELD"
    ),
    "Share for the API and the services together": "listening.limits:SHARE_OF_ALL_PORTS",
    "Share for the API": "listening.limits:SHARE_OF_THE_API",
    "Share for unauthenticated connections to the API": "listening.limits:SHARE_OF_UNAUTHENTICATED",
    "Share for services, where each client takes two files": "listening.limits:SHARE_OF_SERVICES",
    "Share for KEDA's port": "listening.limits:SHARE_OF_KEDA",
    "Unauthenticated connections": "server.connections:MAX_UNAUTHENTICATED",
    "Memory for the requests and replies of those connections": (
        "server.connections:MAX_UNAUTHENTICATED_BYTES"
    ),
    "Time to read a reply, or for an unauthenticated client to send a request": (
        "server.connections:IDLE_TIMEOUT"
    ),
    "Time to send each MiB of a body (408)": "server.bodies:TIMEOUT_PER_MIB",
    "Time for a TLS handshake, here or at a service": "listening.accepting:HANDSHAKE_TIMEOUT",
    "Time that a client may stall in sending or reading, except in a gRPC call": (
        "proxy.clients:IDLE_TIMEOUT"
    ),
    "HTTP/2 streams on one connection": "proxy.http2.client:MAX_STREAMS",
    "HTTP/2 streams in one proxy (503)": "proxy.http2.client:MAX_STREAMS_IN_ALL",
    "Flow-control window of a stream, which starts at 64 KiB": (
        "proxy.http2.connection:_LARGEST_STREAM_WINDOW"
    ),
    "Time that an HTTP/2 connection may have no streams": "proxy.clients:IDLE_TIMEOUT",
    "Time for a handshake": "server.scaler:HANDSHAKE_TIMEOUT",
    "Time that a connection may have no calls": "server.scaler:IDLE_TIMEOUT",
    "Streams": "server.scaler:MAX_STREAMS",
}


def test_the_table_has_the_codes_figures():
    page = (ROOT / "docs/reference/limits.md").read_text()
    rows = re.findall(r"(?m)^\| ([^|\n]+) \| ([\d,/]+) ?(\w*) \|$", page)
    assert len(rows) == len(re.findall(r"(?m)^\| (?!Limit \|)", page))
    stated = {
        what: float(Fraction(most.replace(",", "")) * UNITS[unit]) for what, most, unit in rows
    }
    in_code = {
        what: resolve_name(f"ebbtide.{name}") if isinstance(name, str) else name
        for what, name in CODE.items()
    }
    assert stated == pytest.approx(in_code)
