"""Requests that schemathesis derives from the OpenAPI document, right and wrong.

None may get a 500, leave a traceback in the log or hang, and each reply must fit the document.
"""

import itertools
import json
from collections import Counter
from urllib.parse import quote

import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from tests.server.live import DASK, running
from tests.support.fuzzing import AWKWARD, TIMES, examples, spoilt
from tests.support.routes import ROUTES
from tests.support.waiting import TIMEOUT

OPERATIONS = [
    *((each.method, each.path) for each in ROUTES),
    *(("POST", "/v1/events/{name}"), ("OPTIONS", "/v1/events/{name}")),
]
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
_PROFILE = {"executor": {"cores": 2, "memory": "1g", "resources": {"gpu": 1}}, "task": {"cpus": 1}}
_DEFINITION = {"applications": ["other:1"], "profile": _PROFILE, "retries": 1, "timeout": "1m"}
_JOB = {"project": "p", "task_definition": "t", "command": ["true"], "applications": ["solver"]}
_SOLVED = {"applications": ["solver"]}
_ATTEMPT = {"id": 1, "attempt": 1, "output": "text"}
_LOAD = dict.fromkeys(("waiting", "ready", "running", "due", "expected"), 1)
# Few generated bodies get past every check, so these are also sent, with a value or two spoilt.
SOUND = {
    "submit_jobs": {
        "jobs": [
            {**_JOB, "env": {"A": "b"}, "priority": 1, "key": "k"},
            {**_JOB, "task_definition": "u", **_DEFINITION, "workdir": "/srv", "outputs": ["*"]},
        ]
    },
    "declare_files": {
        "files": [{"path": "a/b", "size": 1, "executable": True}, {"path": "c/", "size": 0}],
        "chunks": [f"{'0' * 64}-1"],
    },
    "define_task": {**_DEFINITION, "image": "image:1"},
    "put_tenant": {
        "vreplicas": 2,
        "max_vreplicas": 9,
        "partitions": 2,
        "downscale_delay": 1,
        "config": {"a": ["b", 1]},
        "node_selector": {"a": "b"},
        "rules": [
            {"type": "event", "name": "e", "target": 1, "ttl": 5, "activation": 0, "fallback": 1},
            {"type": "cron", "start": "0 9 * * *", "end": "0 17 * * *", "min_replicas": 1},
            {"type": "formula", "expression": "e * 2", "target": 1},
        ],
    },
    "take_hold": {"holder": "", "pid": 1, "pid_namespace": "n", "running": True},
    "report_evaluator": {
        "session": "s",
        "sequence": 0,
        "slots": 2,
        "running": [_ATTEMPT],
        "results": [{**_ATTEMPT, "exit_code": 1}],
    },
    "report_dask": {
        "address": "tls://127.0.0.1:1",
        "lanes": {"default": _LOAD, json.dumps({"executor": {"cores": 2}}): _LOAD},
        "workers": {"w": {"running": 1, "results": 1}},
        "released": {"w": "t"},
        "keepers": 1,
        "clients": 1,
    },
    "get_assignment": {"acknowledged": 0},
    "push_event": {"add": 1},
}
VIEWS = (
    *("/metrics", "/v1/pools", "/v1/projects", "/v1/pools/shards/tenants", "/v1/page/pools"),
    "/v1/jobs?newest_first=true&limit=3",
)
HARMLESS_RULES = ("cron", "event", "formula")
_SEQUENCE = itertools.count(1)


def harmless(value):
    """Without whatever would make the controller run, read or contact something, or wait."""
    if isinstance(value, list):
        return [harmless(item) for item in value]
    if not isinstance(value, dict):
        return value
    dropped = ("discovery_script", "token", "signing_secret", "wait", "wait_after")
    kept = {key: harmless(item) for key, item in value.items() if key not in dropped}
    if isinstance(kept.get("type"), str) and kept["type"] not in HARMLESS_RULES:
        kept["type"] = f"not {kept['type']}"
    if isinstance(kept.get("replicas"), int | float) and 0 < kept["replicas"] <= 100_000:
        kept["replicas"] = 0  # Nor does a Dask worker ever start, to dial a generated address.
    return kept


class Target:
    def __init__(self, live, session):
        self.live, self.session, self.statuses = live, session, Counter()
        self.schema = schemathesis.openapi.from_dict(live.send("GET", "/openapi.json")[1])

    def token(self, operation):
        if operation.definition.raw["security"] != [{"worker": []}]:
            return self.live.admin
        if "/dask/" in operation.path:
            return self.live.schedulers_token()
        pool = {"/v1/evaluator": "solver", "/v1/assignment": "shards"}.get(operation.path, "plain")
        return self.live.worker(pool)[1]

    def known_names(self, path):
        """Generated ones would nearly all end in a 404."""
        for pool in ("plain", "web", "solver", "batch", "shards", "etl"):
            self.live.client.resume(pool)
        self.live.send("PUT", "/v1/projects/p", {"paused": False}, self.live.admin)
        self.live.send("PUT", "/v1/projects/p/task_definitions/t", _SOLVED, self.live.admin)
        self.live.client.submit([{**_JOB, "applications": None}])
        for each in self.live.client.tenants("shards"):
            self.live.client.remove_tenant("shards", each["name"])
        self.live.client.set_tenant("shards", "load", vreplicas=1)
        special = {"tenants": "shards", "dask": "etl", "workers": "plain", "history": "solver"}
        pools = [pool for part, pool in special.items() if f"/{part}" in path]
        return {
            "pool": pools or ["plain", "web", "solver", "batch", "shards", "etl"],
            "worker": [self.live.worker("plain")[0]],
            "name": ["load"],
            "project": ["p"],
            "task_definition": ["t", "v"],
            "id": ["1"],
            "attempt": ["1"],
            "set": ["0" * 64],
        }

    def send(self, case, body, token):
        options = case.as_transport_kwargs(self.live.url, {"Authorization": f"Bearer {token}"})
        options.pop("json", None)
        options["headers"]["Authorization"] = f"Bearer {token}"
        options["params"].pop("access_token", None)
        options["data"] = body if isinstance(body, bytes | None) else json.dumps(harmless(body))
        response = self.session.request(**options, timeout=TIMEOUT, allow_redirects=False)
        self.statuses[response.status_code] += 1
        is_overtaken = response.status_code == 503 and "overtaken" in response.text
        assert response.status_code < 500 or is_overtaken, (options, response.text)
        case.validate_response(response, checks=CHECKS)
        if response.ok and case.method != "GET" and TIMES > 1:
            self.check_views()

    def check_views(self):
        """What was accepted must not break those who show it."""
        for path in VIEWS:
            reply = self.session.get(
                self.live.url + path,
                headers={"Authorization": f"Bearer {self.live.admin}"},
                timeout=TIMEOUT,
            )
            assert reply.ok, (path, reply.text, self.live.check_log())


@pytest.fixture(scope="module", params=["postgresql", "sqlite"] if TIMES > 1 else ["postgresql"])
def fuzzed(request, tmp_path_factory):
    """PostgreSQL refuses more than SQLite does."""
    more = DASK
    if request.param == "postgresql":
        more += f"store: {request.getfixturevalue('postgres').new_store()}"
    with running(tmp_path_factory.mktemp("any"), more) as live, requests.Session() as session:
        session.trust_env = False
        yield (target := Target(live, session))
        print(f"\n{request.param}: {target.statuses.total()} requests, {dict(target.statuses)}")
        target.check_views()
        assert "ebbtide_store_ok 1" in live.send("GET", "/metrics")[1]
        live.acts_on_an_event()


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_any_request(fuzzed, method, path):
    operation = fuzzed.schema[path][method]
    names, token = fuzzed.known_names(path), fuzzed.token(operation)
    sound = SOUND.get(operation.definition.raw["operationId"])
    modes = list(schemathesis.GenerationMode)

    # What the controller holds changes with each request, so a failure cannot be shrunk.
    @settings(examples(10 if sound else 2), phases=[Phase.generate])
    @given(st.one_of(*(operation.as_strategy(mode) for mode in modes)), st.data())
    def check(case, data):
        for name in case.path_parameters or ():
            if (choice := data.draw(st.integers(0, 5))) < 4:
                case.path_parameters[name] = data.draw(st.sampled_from(names[name]))
            elif choice == 4:
                text = str(data.draw(st.sampled_from(AWKWARD))) or "x"
                case.path_parameters[name] = quote(text, safe="", errors="surrogatepass")
        body = case.body if isinstance(case.body, dict | list | str | int | bytes) else None
        if sound and data.draw(st.integers(0, 3)) < 3:
            body = {**sound, "sequence": next(_SEQUENCE)} if "sequence" in sound else sound
            body, case.media_type = data.draw(spoilt(body)), "application/json"
        if body and data.draw(st.integers(0, 3)) == 3:
            body = data.draw(spoilt(body))
        fuzzed.send(case, body, token)

    check()
    fuzzed.live.check_log()
