import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from jsonschema import validate
from openapi_spec_validator import validate as validate_openapi
from prometheus_client.parser import text_string_to_metric_families

from tests.support.project import Project
from tests.support.waiting import until


class Api:
    def __init__(self, project):
        self.project = project
        self.address = json.loads(project.read(".ebbtide/endpoint.json"))["url"][len("http://") :]
        self.admin = project.token
        self.worker = until(lambda: project.read("token").strip())

    def __call__(self, method, path, body=None, token=None):
        connection = HTTPConnection(self.address, timeout=30)
        connection.request(
            method, path, body, {"Authorization": f"Bearer {token}"} if token else {}
        )
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, json.loads(text) if text.startswith("{") else text


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("api"))
    project.write("""
        pools:
          p: {run: 'echo $EBBTIDE_WORKER_TOKEN >token; sleep 600', min_replicas: 1, max_replicas: 1}
          q: {run: work, max_replicas: 0, rules: [{type: event, name: load, target: 1}]}
    """)
    try:
        project.up()
        yield Api(project)
    finally:
        project.close()
    assert "Traceback" not in project.log


def test_an_unknown_route_says_so_only_to_those_with_a_token(api):
    assert api("GET", "/v1/nothing")[0] == 401
    assert api("GET", "/v1/nothing", token=api.admin)[0] == 404
    assert api("GET", "/v1/events/load", token=api.admin)[0] == 405
    assert api("GET", "/healthz") == (200, {"status": "ok"})


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("", 400, 'either "value" or "add"'),
        ('{"value": 1, "add": 1}', 400, 'either "value" or "add"'),
        ('{"valeu": 1}', 400, "did you mean 'value'"),
        ('{"value": -1}', 400, "value: input should be greater"),
        ('{"value": NaN}', 400, "finite"),
        ('{"value": 1e999}', 400, "finite"),
        ('{"value": true}', 400, "valid number"),
        ("value=1", 400, "invalid JSON"),
        (b"\xff\xfe", 400, "not UTF-8"),
        pytest.param("[" * 100_000, 400, "invalid JSON", id="nested"),
        pytest.param(" " * (2**20 + 1), 413, "1 MiB", id="large"),
    ],
)
def test_a_bad_event_is_refused_with_its_cause(api, body, status, cause):
    api.project.client.event("load", 5)
    answer = api("POST", "/v1/events/load", body, api.admin)
    assert (answer[0], cause in answer[1]["error"]) == (status, True), answer
    assert api.project.client.event("load", add=0) == 5


def test_concurrent_adds_are_all_counted(api):
    client = api.project.client
    client.event("load", 0)
    with ThreadPoolExecutor(8) as threads:
        sums = list(threads.map(lambda _: client.event("load", add=1), range(100)))
    assert sorted(sums) == list(range(1, 101))


def test_a_hold_needs_no_body_and_can_be_repeated(api):
    for method, holds in (("PUT", ["job"]), ("PUT", ["job"]), ("DELETE", []), ("DELETE", [])):
        assert api(method, "/v1/holds/job", token=api.worker)[0] == 200
        assert api.project.workers()[0]["holds"] == holds
    assert api("PUT", "/v1/holds/a%0Ab", token=api.worker)[0] == 400


def test_the_openapi_document_is_valid_and_describes_the_replies(api):
    _, document = api("GET", "/openapi.json")
    validate_openapi(document)
    for path in ("/v1/pools", "/v1/pools/{pool}", "/v1/pools/{pool}/explain"):
        content = document["paths"][path]["get"]["responses"]["200"]["content"]
        schema = {**content["application/json"]["schema"], "components": document["components"]}
        validate(api("GET", path.format(pool="p"), token=api.admin)[1], schema)


def test_the_metrics_parse_and_follow_the_pools(api):
    api.project.client.event("load", 12)
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(api("GET", "/metrics")[1])
        for sample in family.samples
    }
    assert samples["ebbtide_workers", "default", "p", "ready"] == 1
    assert samples["ebbtide_rule_value", "load", "q"] == 12
    assert samples["ebbtide_desired_replicas", "default", "q"] == 0
