"""The `ballista` rule with the real scheduler and executors. `make ballista` runs this file.

With RECORD=1 it also rewrites the replies that tests/signals/test_ballista.py plays back.
"""

import json
import os
import re
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
import yaml

from tests.ballista.cluster import FILES, ROWS, Scheduler, Table
from tests.support.project import ROOT, Project
from tests.support.waiting import until

SUMS = "SELECT n % 3 AS k, sum(n) FROM numbers GROUP BY 1 ORDER BY 1"
SUMMED = [(k, sum(range(k, FILES * ROWS, 3))) for k in range(3)]
WIDE = {"datafusion.execution.target_partitions": str(FILES)}
STATIC = {"ballista.planner.adaptive.enabled": "false"}
RECORDINGS = ROOT / "tests/data/ballista"


@pytest.fixture
def scheduler(tmp_path):
    # The scheduler resets a stopped executor's tasks only after this time, by default 30 s.
    with Scheduler(tmp_path, "--executor-termination-grace-period", "1") as scheduler:
        yield scheduler


@pytest.fixture
def table():
    with Table() as table:
        yield table
        table.let_through(1000)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.environment["TMPDIR"] = str(tmp_path)  # Executors keep their files there.
    yield project
    project.close()


def write_example(project, scheduler, *options, **rule):
    """The example's pool, with no delay before it shrinks, so that only holds keep executors."""
    file = yaml.safe_load((ROOT / "examples/ballista/ebbtide.yaml").read_text())
    pool = file["pools"]["sql"]
    where = f"--scheduler-host 127.0.0.1 --scheduler-port {scheduler.port} --bind-health-port 0"
    pool["run"] = " ".join([pool["run"], where, *options])
    pool["downscale_delay"] = 0
    pool["rules"][0] |= {"url": scheduler.url, **rule}
    project.write(json.dumps(file))


def reading(project):
    (rule,) = project.client.pool("sql")["rules"]
    return rule["unavailable"] or rule["value"]


def explains(project, text, times=1):
    until(lambda: project.run("explain", "sql").count(text) >= times)


def record(scheduler, name):
    """Saves every reply that the rule could ask for now."""
    if not os.environ.get("RECORD"):
        return
    replies, paths = {}, ["/api/jobs", "/api/executors"]
    for path in paths:
        try:
            reply = urlopen(scheduler.url + path, timeout=60)
        except HTTPError as error:
            reply = error
        with reply:
            body = json.load(reply)
        replies[path] = {"status": reply.status, "date": reply.headers["Date"], "body": body}
        if path == "/api/jobs" and reply.status == 200:
            paths += [f"/api/job/{job['job_id']}{end}" for job in body for end in ("", "/stages")]
    RECORDINGS.mkdir(exist_ok=True)
    text = json.dumps(replies, indent=1).replace(os.uname().release, "RELEASE")
    (RECORDINGS / f"{name}.json").write_text(f"{text}\n")


def test_a_query_goes_from_zero_to_three_executors_and_back(scheduler, table, project):
    query = scheduler.submit(SUMS, table, **WIDE)
    until(lambda: [job for job in scheduler.ask("jobs") if job["status"] == "Running"])
    record(scheduler, "waiting")
    write_example(project, scheduler)
    project.up()
    project.wait_for(3, "sql")
    until(lambda: len(table.reads) == FILES)
    assert reading(project) == FILES
    record(scheduler, "running")

    # Two executors finish their tasks. They are idle, but the next stage needs their output.
    table.let_through(FILES - 1)
    project.wait_for(2, "sql", state="draining")
    explains(project, "may have tasks or shuffle data", times=2)
    record(scheduler, "straggling")
    table.let_through(1)
    assert query.wait() is None
    record(scheduler, "completed")

    # The client is slow to fetch its result. Only the executor that has it stays.
    (last,) = project.wait_for(1, "sql")
    assert query.ports == {last["port"]}
    explains(project, "has a result of job")
    until(lambda: len(scheduler.ask("executors")) == 1)
    assert query.fetch() == SUMMED

    write_example(project, scheduler, result_ttl="1s")
    project.wait_for(0, "sql")
    until(lambda: scheduler.ask("executors") == [])
    assert scheduler.log.count("Received executor stopped request") == 3
    assert not re.findall("Reset .*|Roll back .*", scheduler.log)
    assert sorted(table.reads) == list(range(FILES))
    assert project.client.pool("sql")["problems"] == []
    assert list(project.directory.rglob("*.arrow")) == []


def test_the_log_does_show_a_reset_when_holds_are_disregarded(scheduler, table, project):
    write_example(project, scheduler)
    project.up()
    query = scheduler.submit(SUMS, table, **WIDE)
    until(lambda: len(table.reads) == FILES)
    table.let_through(FILES - 1)
    for worker in project.wait_for(2, "sql", state="draining"):
        project.run("drain", "sql", worker["id"], "--force")
    until(lambda: re.search(r"Reset \d+ tasks", scheduler.log))
    until(lambda: "was stopped by force" in project.log)
    query.close()


def test_failed_and_cancelled_jobs_hold_nothing(scheduler, table, project):
    write_example(project, scheduler)
    project.up()
    cancelled = scheduler.submit(SUMS, table, **WIDE)
    until(lambda: len(table.reads) == FILES)
    (job,) = scheduler.ask("jobs")
    scheduler.ask(f"job/{job['job_id']}", "PATCH")
    assert "Cancelled" in cancelled.wait()
    project.wait_for(0, "sql")

    table.let_through(1000)
    assert "DivideByZero" in scheduler.submit("SELECT 1 / (n - n) FROM numbers", table).wait()
    record(scheduler, "failed")
    project.wait_for(0, "sql")


def test_executors_outlast_a_restart_of_the_scheduler_for_a_result(scheduler, table, project):
    """Without adaptive planning, the scheduler does not say which executors have the result."""
    heartbeats = "--executor-heartbeat-interval-seconds 1"
    write_example(project, scheduler, heartbeats)
    project.up()
    query = scheduler.submit(SUMS, table, **WIDE, **STATIC)
    until(lambda: len(table.reads) == FILES)
    record(scheduler, "static-running")
    table.let_through(FILES)
    assert query.wait() is None
    record(scheduler, "static-completed")
    project.wait_for(3, "sql", state="draining")
    explains(project, "may have a result of job", times=3)

    scheduler.stop()
    explains(project, "the poll failed, which counts as busy: cannot connect", times=3)
    assert "cannot connect" in reading(project)
    scheduler.start()
    until(lambda: reading(project) == 0)
    explains(project, "may have a result of job", times=3)
    assert query.fetch() == SUMMED

    write_example(project, scheduler, heartbeats, result_ttl="1s")
    project.wait_for(0, "sql")


def test_a_wrong_url_and_a_scheduler_without_its_api_are_explained(scheduler, project, tmp_path):
    write_example(project, scheduler, url=f"{scheduler.url}/api")
    assert "does not answer as a Ballista scheduler" in project.run("check", code=1)
    with Scheduler(tmp_path, "--disable-rest-api") as without:
        write_example(project, without)
        assert "has no REST API" in project.run("check", code=1)
        record(without, "no-api")
