import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from urllib.request import urlopen

import psutil
import pytest

from ebbtide import EbbtideError, _bundle
from tests.support.servers import Postgres, Prometheus, Pushgateway
from tests.support.waiting import until

SUBMIT = ("submit", "--project", "a", "--task-definition", "t")
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def write(project, top=None, **keys):
    pool = {"kind": "jobs", "max_replicas": 3, **keys}
    project.write(json.dumps({**(top or {}), "pools": {"p": pool}}))


def job(script, **keys):
    return {"project": "a", "task_definition": "t", "command": ["sh", "-c", script], **keys}


def test_a_user_submits_inspects_cancels_and_retries(project):
    write(project)
    project.up()
    assert project.run(*SUBMIT, "--wait", "--", "echo", "$HOME", "-n") == "$HOME -n\n"
    failure = project.run(*SUBMIT, "--wait", "--retries=1", "sh", "-c", "test -e go", code=1)
    assert "Job 2 did not succeed: it exited with code 1" in failure
    assert "cannot run 'nonesuch'" in project.run(*SUBMIT, "--wait", "nonesuch", code=1)
    assert project.run(*SUBMIT, "--key=k", "sh", "-c", f"echo begun; {UNTIL_GO}") == "4\n"
    until(lambda: project.client.output(4) == "begun\n")
    assert project.run("jobs", "cancel", "4") == "4: cancelled\n"
    project.wait_for(0)

    page = project.json("jobs", "--only=failed", "--limit=1")
    assert ([(j["id"], j["attempts"]) for j in page["jobs"]], page["next"]) == ([(2, 2)], 2)
    assert "exit_code: 127" in project.run("jobs", "show", "3")
    project.touch("go")
    assert project.run("jobs", "retry", "--project=a") == "Retrying 2 jobs.\n"
    project.client.retry(4)
    assert project.client.wait([2, 3, 4]) == {2: "succeeded", 3: "failed", 4: "succeeded"}
    assert project.run("jobs", "projects").split()[-8:] == ["a", "1", "t", "0", "0", "3", "1", "0"]
    assert "there is no job 9" in project.run("jobs", "output", "9", code=2)


def test_a_sweeps_parameters_stay_arguments_and_its_key_makes_it_safe_to_repeat(project):
    write(project)
    project.write('n;text\n1;$(touch hacked)\n2;"a; b"\n', "sweep.csv")
    project.up()
    arguments = ("--sweep=sweep.csv", "--key=run", "--env=N={n}", "--wait", "--json")
    command = ("sh", "-c", 'echo "$N $1"', "sh", "{text}")
    for again in ({}, {"existing": [{"id": id, "state": "succeeded"} for id in (1, 2)]}):
        reply = json.loads(project.run(*SUBMIT, *arguments, *command))
        assert reply == {"ids": [1, 2], "states": ["succeeded"] * 2, **again}
    assert [project.client.output(id) for id in (1, 2)] == ["1 $(touch hacked)\n", "2 a; b\n"]


def test_a_sweep_with_a_doubtful_row_submits_nothing_until_it_is_called_data(project):
    write(project)
    project.write("[Run 3]\ncase,n\na,1\ncase,n\nb,2\nTotal,3\n", "sweep.csv")
    project.up()
    arguments, command = (*SUBMIT, "--sweep=sweep.csv", "--wait"), ("echo", "{case}")
    assert "line 6, 'Total,3', looks like totals" in project.run(*arguments, *command, code=2)
    assert not list(project.client.jobs())
    project.run(*arguments, "--data-line=6", *command)
    assert [project.client.output(id) for id in (1, 2, 3)] == ["a\n", "b\n", "Total\n"]


def test_projects_and_definitions_are_declared_and_any_name_stays_text(project):
    write(project, mode="deployment", application="fluent")
    project.up()
    name = "a/b %2F \"ü' ;--{x}"
    project.run("jobs", "project", name, "--priority=5", "--pause")
    project.run("jobs", "define", name, name, "--application=fluent:24", "--timeout=1h")
    script = 'echo "$EBBTIDE_PROJECT"'
    id, other = project.client.submit([job(script, project=name, task_definition=name), job(":")])
    assert project.client.job(id)["reason"] == "its project is paused"
    assert project.client.job(other)["reason"] == "no pool can run it: p serves only fluent"
    with pytest.raises(TimeoutError, match="no pool can run it"):
        project.client.wait([other], timeout=0)
    assert project.client.set_project(name, paused=False)["priority"] == 5
    project.client.wait([id])
    assert project.client.output(id) == f"{name}\n"
    assert [each["id"] for each in project.client.jobs(name, name)] == [id]


def test_bad_jobs_are_refused_with_their_cause_and_take_no_others_in(project):
    write(project)
    project.up()
    for keys, cause in [
        ({"command": "echo hi"}, "jobs.1.command: input should be a valid"),
        ({"command": []}, "its command is empty"),
        ({"command": ["a\0"]}, "NUL"),
        ({"command": ["x" * 200_000]}, "above 128 KiB"),
        ({"env": {"A=B": ""}}, "cannot be a variable's name"),
        ({"project": ".."}, "not only dots"),
        ({"timeout": "soon"}, "must be a duration"),
        ({"retires": 1}, "did you mean 'retries'"),
        ({"profile": {"executor": {"core": 1}}}, "did you mean 'cores'"),
    ]:
        with pytest.raises(EbbtideError, match=cause):
            project.client.submit([job(":"), job(":", **keys)])
    assert list(project.client.jobs()) == []


def test_an_evaluator_fills_its_slots_and_gives_each_job_its_own_gpus(project):
    project.environment["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    gpu = {"executor": {"cores": 8, "resources": {"gpu": 4}}, "task": {"resources": {"gpu": 2}}}
    write(project, {"profiles": {"gpu": gpu}})
    project.up()
    script = f"echo $CUDA_VISIBLE_DEVICES; {UNTIL_GO}"
    ids = project.client.submit([job(script, profile="gpu")] * 2)
    project.wait_for(1, holds=["job-1", "job-2"])
    project.touch("go")
    project.client.wait(ids)
    assert [project.client.output(id) for id in ids] == ["4,5\n", "6,7\n"]


def test_a_timeout_ends_the_whole_group_and_so_does_the_jobs_end(project):
    write(project)
    project.up()
    stubborn = job("trap '' TERM; sleep 600 & echo $! > child; wait", timeout="500ms")
    leaky = job("sleep 600 & echo $! > left")
    slow, loud = project.client.submit([stubborn, leaky])
    assert project.client.wait([slow, loud]) == {slow: "failed", loud: "succeeded"}
    assert project.client.job(slow)["reason"] == "it timed out after 500ms"
    pids = {int(project.read(name)) for name in ("child", "left")}
    assert not pids & {process.pid for process in project.descendants()}


def test_a_result_waits_for_the_controller_and_a_signal_lets_a_job_finish(project, store_url):
    write(project, {"store": store_url})
    project.up()
    [id] = project.client.submit([job(f"echo run >> runs; {UNTIL_GO}; echo done | tee done")])
    [worker] = project.wait_for(1, holds=[f"job-{id}"])
    until(lambda: project.read("runs"))
    project.stop(signal.SIGKILL)
    os.kill(worker["pid"], signal.SIGTERM)
    project.touch("go")
    until(lambda: project.read("done"))
    project.up()
    assert project.client.wait([id]) == {id: "succeeded"}
    assert (project.read("runs"), project.client.output(id)) == ("run\n", "done\n")


def run_history(project, faults):
    """Each attempt notes that it ran, and prints which one it is."""
    script = 'echo "$EBBTIDE_JOB $EBBTIDE_ATTEMPT" | tee -a runs; sleep 0.05'
    ids = []
    for fault in faults:
        jobs = [job(script, key=str(len(ids) + n)) for n in range(15)]
        # The first lasts until the fault, so that there is always one running to be hit.
        jobs[0]["command"][-1] += f"; until [ -e {len(ids)} ]; do sleep 0.05; done"

        def submit(jobs=jobs):
            with contextlib.suppress(EbbtideError):
                return project.client.submit(jobs)

        ids += until(submit)
        until(lambda mark=f"\n{ids[-12]} ": mark in project.read("runs"))
        fault(ids[-15])
        project.touch(str(len(ids) - 15))
    assert set(project.client.wait(ids, timeout=180).values()) == {"succeeded"}
    runs = Counter(project.read("runs").splitlines())
    assert set(runs.values()) == {1}
    jobs = list(project.client.jobs())
    assert [each["id"] for each in jobs] == ids
    for each in jobs:
        assert project.client.output(each["id"]) == f"{each['id']} {each['attempts']}\n"
    assert project.client.projects()[0]["task_definitions"][0]["jobs"]["succeeded"] == len(ids)
    return Counter(each["attempts"] for each in jobs)


def killing_the_controller(project):
    project.stop(signal.SIGKILL)
    project.up()


def test_killing_the_controller_reruns_nothing(project, store_url):
    write(project, {"store": store_url})
    project.up()
    assert run_history(project, [lambda _: killing_the_controller(project)] * 4).keys() == {1}


def test_killing_evaluators_too_loses_no_job_and_accepts_no_result_twice(project, store_url):
    write(project, {"store": store_url})
    project.up()
    chance = random.Random(5)

    def kill(id, *, controller):
        [busy] = project.wait_for(1, holds=[f"job-{id}"])
        victims = [busy, chance.choice(project.workers())]
        if controller:
            project.stop(signal.SIGKILL)
        for victim in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim["pid"], signal.SIGKILL)
        if controller:
            project.up()

    faults = [
        lambda id, both=both: kill(id, controller=both) for both in (False, True, False, True)
    ]
    assert max(run_history(project, faults)) > 1


def test_a_crash_of_postgresql_reruns_nothing(project):
    with Postgres() as server:
        write(project, {"store": server.new_store()})
        project.up()
        assert run_history(project, [lambda _: (server.stop(), server.start())] * 2).keys() == {1}
    assert server.PASSWORD not in project.log


def test_the_store_cannot_change_under_a_running_controller(project):
    write(project)
    project.up()
    write(project, {"store": "postgresql:///elsewhere"})
    until(lambda: "'store' cannot change while the controller runs" in project.log)


def test_prometheus_has_the_counts_by_scrape_and_by_push(project, tmp_path):
    with Pushgateway() as gateway:
        write(project, {"pushgateway": gateway.url}, max_replicas=1)
        project.up()
        odd = 'b "\\ü'
        ids = project.client.submit([job(UNTIL_GO, applications=["fluent:24"])] * 3)
        project.wait_for(1, holds=[f"job-{ids[0]}"])  # Or either project might get the one worker.
        ids += project.client.submit([job(":", project=odd, applications=["fluent"])] * 4)
        url = json.loads(project.read(".ebbtide/endpoint.json"))["url"]
        with Prometheus(tmp_path, scraped=url, gateway=gateway.url) as prometheus:

            def reads(series, *values):
                # One series from each source.
                until(lambda: prometheus.query(f"ebbtide_{series}") == [*values, *values])

            reads('pending_jobs{project="a",task_definition="t",applications="fluent:24"}', 2)
            reads(f"pending_jobs{{project={json.dumps(odd)}}}", 4)
            reads('application_pending_jobs{application="fluent"}', 6)
            reads('application_running_jobs{application="fluent"}', 1)
            project.touch("go")
            project.client.wait(ids)
            reads('pending_jobs{project="a"}', 0)
        project.stop()
        assert b"ebbtide" not in urlopen(f"{gateway.url}/metrics").read()


def test_the_bundled_evaluator_needs_nothing_from_where_it_runs(project, tmp_path):
    home = tmp_path / "bundle"
    subprocess.run([sys.executable, "-m", "ebbtide._bundle", "ebbtide.evaluator", home], check=True)
    write(project, run=_bundle.command("ebbtide.evaluator", str(home)))
    project.up()
    [id] = project.client.submit([job(UNTIL_GO)])
    [worker] = project.wait_for(1, holds=[f"job-{id}"])
    mapped = {each.path for each in psutil.Process(worker["pid"]).memory_maps()}
    assert {path for path in mapped if ".so" in path and not path.startswith(str(home))} == set()
    project.touch("go")
    assert project.client.wait([id]) == {id: "succeeded"}


def test_a_dry_run_refuses_jobs_that_it_would_lose(project):
    write(project)
    project.up("--dry-run")
    assert "stores nothing" in project.run(*SUBMIT, "true", code=1)
