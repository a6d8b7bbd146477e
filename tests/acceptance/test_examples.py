import shutil
import signal
import sys

from redis import Redis
from rq import Queue

from tests.support.project import ROOT
from tests.support.waiting import until


def test_the_demo_goes_through_a_burst_and_loses_nothing(project):
    summary = project.json("demo")
    assert summary.pop("finished_while_draining") >= 1
    assert summary.pop("requests_answered") > 50
    assert summary == {
        "done": 64,
        "lost": 0,
        "peak_workers": 8,
        "final_workers": 0,
        "requests_failed": 0,
        "jobs_succeeded": 15,
        "jobs_failed": 1,
        "peak_vreplicas": 24,
        "pipelines": 1,
    }
    assert project.descendants() == []


def test_200_rq_jobs_outlive_a_controller_that_is_killed(project, redis_server):
    shutil.copytree(ROOT / "examples/rq", project.directory, dirs_exist_ok=True)
    project.environment["REDIS_URL"] = redis_server.url
    redis = Redis.from_url(redis_server.url)
    project.up()
    assert project.workers("thumbnails") == []
    assert project.spawn(sys.executable, "enqueue.py", "200").wait() == 0
    before = project.wait_for(8, "thumbnails")

    until(lambda: redis.llen("thumbnails:finished") >= 40)
    project.stop(signal.SIGKILL)
    finished = redis.llen("thumbnails:finished")
    until(lambda: redis.llen("thumbnails:finished") >= finished + 10)
    project.up()
    assert {w["pid"] for w in project.workers("thumbnails")} == {w["pid"] for w in before}

    until(lambda: project.workers("thumbnails", state="draining", holds=["rq"]), timeout=120)
    project.wait_for(0, "thumbnails")
    for stage in ("started", "finished"):
        assert sorted(map(int, redis.lrange(f"thumbnails:{stage}", 0, -1))) == list(range(200))
    queue = Queue("thumbnails", connection=redis)
    assert (queue.finished_job_registry.count, queue.failed_job_registry.count) == (200, 0)
    assert project.stop() == 0
    assert project.descendants() == []


def test_the_starter_file_works_as_it_says(project):
    project.forks = False
    project.run("init")
    assert "exists already" in project.run("init", code=2)
    assert project.json("validate")["notes"] == []
    project.up()
    assert project.json("status", "hello")["warnings"] == []
    project.run("event", "work", "30")
    project.wait_for(3, "hello")
    until(lambda: "working" in project.run("logs", "hello"))
    assert project.stop() == 0
