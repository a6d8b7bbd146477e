"""The `ballista` rule, on replies that tests/ballista/stories.py recorded from Ballista 55.0.0."""

import json
import re
from dataclasses import replace
from email.utils import formatdate, parsedate_to_datetime

import pytest
from aiohttp import web

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable, Value
from ebbtide.model.worker import Instance, WorkerState
from ebbtide.signals.ballista import JOBS_IN_A_READ, BallistaRule
from ebbtide.signals.ballista.probe import LOOKUPS_IN_A_POLL
from tests.signals.scaling import scaled
from tests.signals.sources import reading_of
from tests.support.project import ROOT
from tests.support.servers import free_port


class Playback:
    """Serves one recording at a time. A test may change its replies, and move its clock."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.rule = {"type": "ballista", "url": self.url}
        self.asked = []

    def play(self, name):
        replies = json.loads((ROOT / f"tests/data/ballista/{name}.json").read_text())
        self.now = parsedate_to_datetime(replies["/api/jobs"]["date"]).timestamp()
        self.statuses = {path: reply["status"] for path, reply in replies.items()}
        self.bodies = {path: reply["body"] for path, reply in replies.items()}
        self.jobs, self.executors = self.bodies["/api/jobs"], self.bodies["/api/executors"]
        self.asked.clear()

    @property
    def job_path(self):
        return f"/api/job/{self.jobs[0]['job_id']}"

    def copy_job(self, count, **changes):
        job, path = self.jobs[0], self.job_path
        for number in range(len(self.jobs), len(self.jobs) + count):
            self.jobs.append({**job, "job_id": f"copy{number}", **changes})
            for end in ("", "/stages"):
                self.bodies[f"/api/job/copy{number}{end}"] = self.bodies[path + end]

    def workers(self):
        return [worker(each["host"], each["port"]) for each in self.executors]

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def stop(self):
        await self._runner.cleanup()

    async def _answer(self, request):
        self.asked.append(path := request.path)
        if path not in self.bodies:
            return web.Response(status=404)
        status, date = self.statuses.get(path, 200), formatdate(self.now, usegmt=True)
        return web.json_response(self.bodies[path], status=status, headers={"Date": date})


def worker(host, port):
    return Instance(f"{host}:{port}", f"uid of {host}:{port}", 0, "", host=host, port=port)


@pytest.fixture
async def scheduler():
    await (playback := Playback()).start()
    yield playback
    await playback.stop()


@pytest.fixture
async def holds(scheduler):
    """Polls one probe, and gives the answers for the workers that are not idle."""
    probe = BallistaRule(**scheduler.rule).open_probe()

    async def poll(workers=None):
        workers = workers or scheduler.workers()
        answers = await probe.poll(workers, None)
        return {each.name: answers[each.name] for each in workers if answers[each.name]}

    yield poll
    await probe.close()


def all_say(text, answers):
    return len(answers) == 3 and all(text in answer for answer in answers.values())


async def test_a_pool_follows_a_query_from_zero_and_back_through_an_outage(scheduler, tmp_path):
    def play(name):
        scheduler.play(name)
        ports = [each.port for each in pool.status().workers]
        scheduler.executors[:] = [{"host": "127.0.0.1", "port": port} for port in ports]

    def are_held(count):
        def check(now):
            draining = [each for each in now.workers if each.state is WorkerState.DRAINING]
            return [each.holds for each in draining] == [["ballista"]] * count

        return pool.until(check)

    scheduler.play("waiting")
    async with scaled(tmp_path, {**scheduler.rule, "target": 4, "interval": "20ms"}) as pool:
        await pool.reaches(3)
        play("running")
        await scheduler.stop()
        await pool.keeps(3, "cannot connect")
        await scheduler.start()
        play("straggling")
        await are_held(2)
        play("static-completed")
        await are_held(3)
        scheduler.asked.clear()
        await pool.until(lambda _: scheduler.asked.count("/api/executors") > 3)
        assert len(pool.status().workers) == 3
        scheduler.now += 310
        await pool.reaches(0)
        assert pool.status().problems == []


@pytest.mark.parametrize(
    ("moment", "tasks"),
    [
        *(("waiting", 12), ("running", 12), ("static-running", 12), ("straggling", 4)),
        *(("completed", 0), ("failed", 0)),
    ],
)
async def test_it_reads_the_unfinished_partitions(scheduler, tmp_path, moment, tasks):
    scheduler.play(moment)
    assert await reading_of(tmp_path, scheduler.rule) == Value(tasks)


async def test_it_reads_the_tasks_of_release_54(scheduler, tmp_path):
    """This reply follows that release's source: one entry for each partition, null if it waits."""
    scheduler.play("static-running")
    statuses = ["Successful", "Successful", "Running", {"Failed": {"reason": "IoError"}}]
    tasks = [{"status": each, "partition_id": number} for number, each in enumerate(statuses)]
    for stage in scheduler.bodies[f"{scheduler.job_path}/stages"]["stages"]:
        stage["tasks"] = tasks + [None] * 8 if stage["stage_status"] == "Running" else []
    assert await reading_of(tmp_path, scheduler.rule) == Value(10)


async def test_a_stages_size_is_asked_for_once(scheduler, opened):
    signal = opened(BallistaRule(**scheduler.rule))
    scheduler.play("waiting")
    await signal.read()
    scheduler.play("straggling")
    assert await signal.read() == Value(4)
    assert scheduler.asked == ["/api/jobs", f"{scheduler.job_path}/stages"]


@pytest.mark.parametrize("length", [0, 100_000], ids=["another form", "too large"])
async def test_a_graph_that_cannot_be_read_errs_upwards(
    scheduler, holds, tmp_path, monkeypatch, length
):
    monkeypatch.setattr("ebbtide.signals._common.http.MAX_REPLY", 50_000)
    scheduler.play("running")
    scheduler.bodies[scheduler.job_path]["stage_plan"] = "?" * length
    reading = await reading_of(tmp_path, scheduler.rule)
    assert reading.value == 13
    assert "does not show how many tasks" in reading.note

    scheduler.play("completed")
    scheduler.bodies[scheduler.job_path]["stage_plan"] = "?" * length
    await holds()
    assert all_say("may have a result", await holds())


@pytest.mark.parametrize("status", ["Queued", "Paused"])
async def test_a_job_without_stages_counts_and_holds(scheduler, holds, tmp_path, status):
    scheduler.play("running")
    scheduler.jobs[0] |= {"job_id": "new", "status": status}
    assert await reading_of(tmp_path, scheduler.rule) == Value(1)
    assert all_say("may have tasks or shuffle data of job 'new'", await holds())


async def test_a_crowd_of_jobs_costs_a_bounded_number_of_requests(scheduler, tmp_path):
    scheduler.play("waiting")
    scheduler.copy_job(999)
    reading = await reading_of(tmp_path, scheduler.rule)
    assert reading == Value(1000 + 11 * JOBS_IN_A_READ, "it counted 950 jobs as one task each")
    assert len(scheduler.asked) == 1 + 2 * JOBS_IN_A_READ

    scheduler.asked.clear()
    assert (await reading_of(tmp_path, scheduler.rule, enough=lambda: 40)).value == 1000
    assert scheduler.asked == ["/api/jobs"]


async def test_a_job_holds_all_and_then_its_result_holds_one_for_five_minutes(scheduler, holds):
    scheduler.play("straggling")
    assert all_say("may have tasks or shuffle data", await holds())
    assert scheduler.asked == ["/api/executors", "/api/jobs"]

    scheduler.play("completed")
    assert all_say("may have a result", await holds())
    ((name, why),) = (await holds()).items()
    assert why.startswith("has a result of job")
    status = scheduler.bodies[scheduler.job_path]["stage_plan"].partition(", stages: ")[0]
    assert f"port: {name.partition(':')[2]}," in status
    assert scheduler.asked[-1] == "/api/jobs"

    # The scheduler restarts, and forgets the job. The client can still fetch its result.
    ended_at = scheduler.jobs.pop()["end_time"] / 1000
    scheduler.now = ended_at + 299
    assert await holds() == {name: why}
    scheduler.now = ended_at + 301
    assert await holds() == {}


async def test_a_job_that_vanishes_may_have_succeeded(scheduler, holds):
    scheduler.play("running")
    await holds()
    job = scheduler.jobs.pop()
    assert all_say("may have a result", await holds())
    scheduler.now += 300
    assert all_say("may have a result", await holds())
    scheduler.jobs.append({**job, "status": "Failed"})
    assert await holds() == {}


async def test_failed_and_cancelled_jobs_hold_nothing(scheduler, holds):
    scheduler.play("failed")
    assert len(scheduler.jobs) == 2
    scheduler.executors.append({"host": "127.0.0.1", "port": 1})
    assert await holds() == {}


async def test_pods_on_one_port_are_told_apart_by_their_addresses(scheduler, holds):
    scheduler.play("completed")
    scheduler.executors[:] = [{"host": f"10.0.0.{n}", "port": 8080} for n in (1, 2)]
    graph = scheduler.bodies[scheduler.job_path]
    graph["stage_plan"] = re.sub(
        r'host: "127.0.0.1", port: \d+', 'host: "10.0.0.2", port: 8080', graph["stage_plan"]
    )
    # The third has registered under a name, so any result on its port could be its own.
    pods = [*scheduler.workers(), worker("10.0.0.3", 8080)]
    await holds(pods)
    assert list(await holds(pods)) == ["10.0.0.2:8080", "10.0.0.3:8080"]


async def test_an_executor_that_the_scheduler_does_not_list_is_held(scheduler, holds):
    scheduler.play("failed")
    stranger = worker("127.0.0.1", 1)
    (answer,) = (await holds([stranger])).values()
    assert isinstance(answer, Unavailable)
    assert "--bind-port $PORT" in answer.cause
    assert await holds([replace(stranger, stopping=True)]) == {}


async def test_a_job_holds_a_signalled_executor_only_if_it_may_have_come_first(scheduler, holds):
    scheduler.play("running")
    early, late, _ = scheduler.workers()
    job = scheduler.jobs.pop()
    assert await holds([replace(early, stopping=True), late]) == {}
    scheduler.jobs.append(job)
    assert list(await holds([replace(w, stopping=True) for w in (early, late)])) == [late.name]


async def test_many_finished_jobs_cost_one_request_for_each_recent_result(
    scheduler, holds, tmp_path, monkeypatch
):
    scheduler.play("completed")
    scheduler.copy_job(LOOKUPS_IN_A_POLL)
    scheduler.copy_job(5000, end_time=int(scheduler.now - 400) * 1000)
    assert await reading_of(tmp_path, scheduler.rule) == Value(0)
    assert [len(await holds()) for _ in range(4)] == [3, 3, 1, 1]
    assert sum(path.startswith("/api/job/") for path in scheduler.asked) == LOOKUPS_IN_A_POLL + 1

    monkeypatch.setattr("ebbtide.signals._common.http.MAX_REPLY", 2**20)
    assert "lists too many jobs" in (await reading_of(tmp_path, scheduler.rule)).cause


async def test_what_is_no_scheduler_with_an_api_is_unavailable(scheduler, holds, tmp_path):
    async def cause(**keys):
        return (await reading_of(tmp_path, {**scheduler.rule, **keys})).cause

    scheduler.play("no-api")
    assert "has no REST API" in await cause()
    with pytest.raises(EbbtideError, match="has no REST API"):
        await holds([worker("127.0.0.1", 1)])

    scheduler.play("running")
    assert "(HTTP 404); check 'url'" in await cause(url=f"{scheduler.url}/api")
    scheduler.bodies["/api/jobs"] = {"jobs": []}
    assert "does not answer as a Ballista scheduler" in await cause()
    scheduler.statuses["/api/jobs"] = 503
    assert "answered HTTP 503" in await cause()
