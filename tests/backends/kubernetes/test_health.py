"""Readiness on virtual time: what the kubelet says, and what a pod answers the controller."""

import asyncio
import itertools
from datetime import UTC, datetime

import pytest

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.cordons import Cordons
from ebbtide.backends.kubernetes.health import HEAD_START, UNREADY_TIMEOUT
from ebbtide.backends.kubernetes.probes import ProbeNote
from ebbtide.backends.kubernetes.tracker import Tracker
from ebbtide.model.probe import ReadinessProbe
from ebbtide.probes import readiness
from ebbtide.probes.readiness import BUSY, LONGEST_BUSY
from tests.backends.kubernetes.fakes import Cluster, pod

pytestmark = pytest.mark.looptime
GET = ReadinessProbe(path="/", deadline=60)
POST = ReadinessProbe(path="/", post_data={"a": 1}, deadline=60)


class Rig:
    """One pod. It is looked at only when the backend says so, as the loop would."""

    def __init__(self):
        self.answer, self.asked, self.seen = "status 503", 0, None
        cluster = Cluster()
        self.site = cluster.site(changed=self._look)
        self.tracker = Tracker(self.site, Cordons(cluster))
        self._versions = itertools.count()

    def start(self, probe, early=True, **status):
        self._note = ProbeNote(probe=probe, early=early).text
        self._started = datetime.fromtimestamp(self.site.clock.now(), UTC).isoformat()
        self.kubelet_says(**{"ready": False, **status})

    def kubelet_says(self, ready, others=(), spec=None):
        worker = {"name": "worker", "state": {"running": {"startedAt": self._started}}}
        self._pod = pod(
            ready=ready,
            spec=spec,
            labels={labels.OWNER: "key"},
            annotations={labels.PROBE: self._note},
            podIP="127.0.0.1",
            containerStatuses=[worker, *others],
        )
        self._pod.json["metadata"]["resourceVersion"] = str(next(self._versions))
        self._look()

    async def after(self, seconds):
        await asyncio.sleep(seconds)
        return self.seen.unhealthy or ("ready" if self.seen.ready else "starting")

    async def check(self, probe, worker):
        self.asked += 1
        return self.answer and readiness.Miss(self.answer, was_answered=self.answer != "no answer")

    def _look(self):
        self.tracker.look([self._pod], [])
        self.seen = self.tracker.instances["a"]


@pytest.fixture
async def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(readiness, "check_port", rig.check)
    yield rig
    rig.tracker.close()
    rig.site.close()


async def test_a_pod_is_ready_before_the_kubelet_knows_and_then_is_left_to_it(rig):
    rig.start(GET)
    assert await rig.after(1) == "starting"
    rig.answer = None
    assert await rig.after(0.03) == "ready"
    asked = rig.asked
    rig.kubelet_says(ready=True)
    assert (await rig.after(600), rig.asked) == ("ready", asked)
    rig.kubelet_says(ready=False)
    assert await rig.after(UNREADY_TIMEOUT - 1) == "starting"
    assert await rig.after(2) == "it was ready, and no longer is"


async def test_a_head_start_ends_if_the_kubelet_never_agrees(rig):
    rig.answer = None
    rig.start(GET)
    assert await rig.after(HEAD_START - 1) == "ready"
    assert await rig.after(2) == "starting"
    assert await rig.after(UNREADY_TIMEOUT) == "it was ready, and no longer is"


@pytest.mark.parametrize(
    "rest",
    [
        {"others": [{"name": "side", "ready": False}]},
        {"spec": {"readinessGates": [{"conditionType": "registered"}]}},
    ],
)
async def test_there_is_no_head_start_on_the_rest_of_the_pod(rig, rest):
    rig.answer = None
    rig.start(GET, **rest)
    assert await rig.after(5) == "starting"


@pytest.mark.parametrize("early", [True, False])
async def test_a_controller_without_a_route_takes_the_kubelets_word(rig, early):
    rig.start(GET, early)
    assert (await rig.after(5), rig.seen.problem, rig.asked > 0) == ("starting", None, early)
    rig.kubelet_says(ready=True)
    assert await rig.after(600) == "ready"


@pytest.mark.parametrize(("probe", "port_is_open"), [(GET, False), (POST, False), (POST, True)])
async def test_the_deadline_holds(rig, probe, port_is_open):
    rig.start(probe, ready=port_is_open)
    assert await rig.after(59) == "starting"
    assert (await rig.after(3)).startswith("not ready within 1m")


async def test_a_post_must_pass_and_go_on_passing(rig):
    rig.start(POST, ready=True)
    assert await rig.after(5) == "starting"
    assert rig.seen.problem == "its readiness probe fails: status 503"
    rig.answer = None
    assert await rig.after(1) == "ready"
    rig.answer = "status 500"
    assert await rig.after(2 * POST.interval) == "ready"
    assert "failed 3 times in a row: status 500" in await rig.after(POST.interval)


@pytest.mark.parametrize("probe", [GET, POST])
@pytest.mark.parametrize("then", ["passes", "fails", "stays busy"])
async def test_a_pod_that_is_busy_with_a_request_is_unready_but_kept(rig, probe, then):
    def answers(passes):
        rig.answer = None if passes else "no answer"
        rig.kubelet_says(ready=passes or probe is POST)

    rig.answer = None
    rig.start(probe, ready=True)
    assert await rig.after(5) == "ready"
    rig.tracker.note_busy(frozenset("a"))
    answers(False)
    assert (await rig.after(600), rig.seen.problem[: len(BUSY)]) == ("starting", BUSY)
    if then != "stays busy":
        rig.tracker.note_busy(frozenset())
    assert await rig.after(probe.interval if probe is GET else 1) == "starting"
    answers(then == "passes")
    state = await rig.after(LONGEST_BUSY if then == "stays busy" else 60)
    assert (state == "ready", bool(rig.seen.unhealthy)) == (then == "passes", then != "passes")


@pytest.mark.parametrize("probe", [GET, POST])
async def test_so_is_one_that_is_adopted_in_the_middle_of_a_request(rig, probe):
    rig.start(probe, ready=probe is POST)
    rig.tracker.note_busy(frozenset("a"))
    assert await rig.after(10 * probe.deadline) == "starting"


async def test_a_busy_pod_that_answers_with_an_error_is_replaced(rig):
    rig.answer = None
    rig.start(POST, ready=True)
    assert await rig.after(5) == "ready"
    rig.tracker.note_busy(frozenset("a"))
    rig.answer = "status 500"
    assert "failed 3 times in a row: status 500" in await rig.after(3 * POST.interval)


async def test_a_container_that_restarts_must_pass_again(rig):
    rig.answer = None
    rig.start(POST, ready=True)
    assert await rig.after(5) == "ready"
    rig.answer = "status 503"
    rig.start(POST, ready=True)
    assert await rig.after(0) == "starting"


async def test_a_pod_that_is_gone_is_asked_no_more(rig):
    rig.start(POST)
    await rig.after(1)
    rig.site.close()
    rig.tracker.look([], [])
    asked = rig.asked
    await asyncio.sleep(30)
    assert 0 < asked == rig.asked
