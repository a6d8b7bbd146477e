"""What the `worker_metric` rule makes of each page, with servers in this process for workers."""

import contextlib
import gzip
import threading
from dataclasses import replace

import pytest
from werkzeug import Request, Response

from ebbtide.model.clock import Clock
from ebbtide.model.confinement import confined
from ebbtide.model.reading import UNREAD, Value
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import PoolWorkers, SignalContext
from ebbtide.model.worker import Instance
from ebbtide.signals.replies import MAX_SERIES
from ebbtide.signals.worker_metric import WorkerMetricRule
from ebbtide.signals.worker_metric.scraping import MAX_PAGE
from tests.config import files
from tests.signals.sources import error_in
from tests.support.servers import Web, free_port

PAGE = """\
# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{engine="0",model_name="a"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="a"} 0.75
vllm:kv_cache_usage_perc{engine="2",model_name="b"} 0.5
# TYPE unused gauge
# TYPE served_total counter
served_total 70
# TYPE latency summary
latency{quantile="0.9"} NaN
latency_count 70
# TYPE job_count gauge
job_count 2
broken NaN
"""


def rule(**keys):
    usual = {"type": "worker_metric", "name": "m", "metric": "jobs", "target": 4, "timeout": 60}
    return WorkerMetricRule(**usual | keys)


class Workers:
    """A pool's ready workers, each of which is a server."""

    def __init__(self, stack):
        self.ready, self.desired, self._stack = [], 0, stack

    def add(self, page=None, age=0):
        """Without a page, the worker's port is closed."""
        web = self._stack.enter_context(Web()) if page is not None else None
        name, port = f"w{len(self.ready)}", web.port if web else free_port()
        self.ready.append(
            Instance(name, name, Clock().now() - age, "1", host="127.0.0.1", port=port)
        )
        self.desired += 1
        if web:
            web.say(page)
        return web

    def signal(self, **keys):
        def pool():
            return PoolWorkers(None, self.ready, None, self.desired)

        return rule(**keys).open(SignalContext(Clock(), None, None, None, pool_workers=pool))


@pytest.fixture
def workers():
    with contextlib.ExitStack() as stack:
        yield Workers(stack)


async def test_a_workers_series_are_combined_and_the_workers_are_summed(workers):
    workers.add(PAGE), workers.add(PAGE)
    cache = "vllm:kv_cache_usage_perc"
    for keys, each in [
        ({"metric": cache}, 1.5),
        ({"metric": cache, "combine": "mean"}, 0.5),
        ({"metric": cache, "combine": "max"}, 0.75),
        ({"metric": f'{cache}{{model_name="a",engine!="0"}}'}, 0.75),
        ({"metric": [f'{cache}{{engine=~"0|2"}}', "job_count"]}, 2.75),
        ({"metric": "unused", "combine": "mean"}, 0),
        ({"metric": 'latency{quantile="0.9"}'}, 0),
    ]:
        assert await workers.signal(**keys).read() == Value(2 * each), keys


async def test_workers_that_are_exactly_at_the_target_ask_for_no_more(workers):
    for _ in range(3):
        workers.add("jobs 0.8\n")
    assert await workers.signal(target=0.8).read() == Value(2.4)


async def test_what_cannot_be_read_is_never_zero(workers):
    web = workers.add(PAGE)
    for metric, cause in [
        ("jobs", "w0: nothing matches 'jobs': no series has that name"),
        ('job_count{queue="a"}', "no series has those labels"),
        ("served_total", "is a counter"),
        ("latency_count", "is a counter"),
        ("broken", "is NaN"),
    ]:
        assert cause in (await workers.signal(metric=metric).read()).cause
    packed = gzip.compress(b"#" * (MAX_PAGE + 1))
    for body, status, headers, cause in [
        ("jobs 1\n", 404, {}, "/metrics answered HTTP 404"),
        ("jobs -1\n", 200, {}, "not negative"),
        ("jobs {{{\n", 200, {}, "not in Prometheus's format"),
        ("jobs 0\n" * (MAX_SERIES + 1), 200, {}, "more than 1,000 series"),
        (packed, 200, {"Content-Encoding": "gzip"}, "larger than 4 MiB"),
        ("", 307, {"Location": "/metrics"}, "more than 5 redirects"),
        ("", 307, {"Location": f"http://127.0.0.1:{free_port()}/"}, "away from the worker"),
    ]:
        web.say(body, status, **headers)
        assert cause in (await workers.signal().read()).cause

    workers.add(PAGE)
    assert "share port" in (await workers.signal(port=web.port).read()).cause
    workers.ready = [replace(workers.ready[0], port=None)]
    assert "give the rule 'port'" in (await workers.signal().read()).cause


async def test_the_request_goes_straight_to_the_worker_with_the_rules_keys(workers, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    web = workers.add("")
    web.reply = Request.application(
        lambda asked: (
            Response("jobs 3\n")
            if asked.path == "/stats/"
            else Response(status=307, headers={"Location": f"{web.url}/stats/"})
        )
    )
    workers.ready = [replace(workers.ready[0], port=None)]
    signal = workers.signal(path="/stats", port=web.port, token="t", headers={"X-A": "b"})
    assert await signal.read() == Value(3)
    headers = web.requests[-1].headers
    assert (headers["Authorization"], headers["X-A"]) == ("Bearer t", "b")


async def test_a_starting_worker_is_left_out_and_a_silent_one_keeps_its_place(workers):
    signal = workers.signal()
    assert await signal.read() == Value(0)
    workers.desired = 1
    assert await signal.read() is UNREAD
    workers.add()
    assert await signal.read() is UNREAD
    loaded, light = workers.add("jobs 9\n"), workers.add("jobs 1\n")
    assert await signal.read() == Value(10)

    workers.desired = 9
    workers.add(age=3600)
    reading = await signal.read()
    assert reading.value == 10 + 4
    assert "1 worker not measured (w3: cannot connect" in reading.note
    assert "w3: cannot connect" in (await workers.signal(target=None).read()).cause
    loaded.say("", 500)
    assert (await signal.read()).value == 1 + 9 + 4

    # A guess never raises the count, and what is measured still does.
    workers.desired = 2
    assert (await signal.read()).value == 2 * 4
    light.say("jobs 30\n")
    assert (await signal.read()).value == 30
    workers.ready = []
    assert (await signal.read()).cause == "no worker is ready"


async def test_a_worker_that_hangs_is_held_and_fails_no_other(workers):
    released = threading.Event()
    workers.add("jobs 0\n"), workers.add('jobs{a="1"} 0\njobs{a="2"} 1\n'), workers.add()
    hung = workers.add("")
    hung.reply = Request.application(lambda _: released.wait(120) and Response())
    probe = rule(busy="jobs", timeout=0.3).open_probe()
    for _ in range(200):  # On a loaded machine, any worker may miss so short a timeout.
        if (found := await probe.poll(workers.ready, None))["w0"] is None and (
            isinstance(found["w1"], str) and "refused" in found["w2"].cause
        ):
            break
    released.set()
    assert (found["w0"], found["w1"]) == (None, "jobs is above 0")
    assert "Connection refused" in found["w2"].cause
    assert found["w3"].cause.startswith("no answer within")
    assert rule().open_probe() is None


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "has no 'metric'"),
        ({"busy": "jobs"}, "has no 'metric'"),
        ({"metric": "sum(jobs)"}, "is not a selector"),
        ({"metric": "jobs", "busy": True}, "must name the gauge"),
        ({"metric": "jobs", "path": "@elsewhere/metrics"}, "must start with '/'"),
        ({"metric": "jobs"}, "cannot wake the pool from zero"),
    ],
)
def test_a_wrong_setting_is_named(keys, said):
    assert said in error_in({"type": "worker_metric", **keys})


def test_a_metric_needs_a_target():
    text = files.rules("{type: worker_metric, metric: jobs, busy: jobs}")
    assert any("has no 'target'" in error for error in files.errors(text))


@pytest.mark.parametrize(
    "keys", [{"metric": 'a{b=~"(x+)+"}'}, {"busy": 'a{b=~".*.*x"}'}, {"interval": "10ms"}]
)
def test_a_resource_cannot_keep_the_controller_busy(keys):
    with pytest.raises(SettingError, match="for a Pool resource"):
        confined(rule(**keys), "vision")
