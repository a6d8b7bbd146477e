"""The Slurm backend on a real cluster."""

import contextlib
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from ebbtide import Client
from ebbtide.backends.slurm import scheduler
from tests.acceptance.clusters.stories import (
    SERVER,
    TIMEOUT,
    WORKER,
    Stories,
    back_to_zero,
    file_for,
    on_event,
    tell,
    tls_flags,
    up,
)
from tests.acceptance.test_guides import blocks, type_in
from tests.backends.contract import BackendContract
from tests.backends.remote import RemoteSubject
from tests.backends.test_contract import spec_of
from tests.support import slurm
from tests.support.clocks import Clocks
from tests.support.controllers import Pair
from tests.support.project import EBBTIDE, ROOT, Project
from tests.support.servers import Postgres, RedisServer, free_port
from tests.support.spark import DYNAMIC, SparkShell, run_the_stages
from tests.support.study import run_the_study
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, slurm.ON_SLURM, pytest.mark.timeout(600)]

IDLE = "exec sleep 600"
OFTEN = {"poll_interval": 2}


@pytest.fixture(scope="module")
def running_slurm():
    with slurm.started() as cluster:
        yield cluster


@pytest.fixture
def site(running_slurm):
    with running_slurm.entered() as cluster:
        yield cluster


def says(project, pool, text):
    return text in json.dumps(project.client.explain(pool))


def wrap(project, command, script):
    """Puts a script before one of Slurm's commands. In it, $real is the command."""
    (directory := project.directory / "bin").mkdir(exist_ok=True)
    head = f"#!/bin/sh\nreal={shutil.which(command)}\ncd {project.directory}\n"
    (directory / command).write_text(head + script)
    (directory / command).chmod(0o755)
    project.environment["PATH"] = f"{directory}:{os.environ['PATH']}"


def pending_jobs_are_withdrawn_first_and_their_wait_counts_as_start_time(site, project):
    profiles = {"solver": {"executor": {"resources": {"solver": 1}}}}
    pools = {
        "licensed": on_event("load", run=IDLE, profile="solver", max_replicas=4, slurm=OFTEN),
        "timed": {"kind": "jobs", "profile": "solver", "target_wait": 60, "max_replicas": 1},
    }
    up(site, project, pools, profiles=profiles)
    client = project.client
    client.event("load", 4)
    running = {each["id"] for each in project.wait_for(2, "licensed", state="ready")}
    assert site.show(min(running))["Licenses"] == "solver:1"
    until(lambda: says(project, "licensed", "Slurm has its job as pending (Licenses)"))
    ids = client.submit([{"project": "a", "task_definition": "b", "command": ["true"]}])
    until(lambda: says(project, "timed", "pending ("))
    client.event("load", 2)
    until(lambda: site.workers("licensed") == running)
    assert len(project.workers("licensed", state="ready")) == 2
    [queued] = project.workers("timed")
    client.event("load", 0)
    assert set(client.wait(ids, TIMEOUT).values()) == {"succeeded"}
    waited = client.job(ids[0])["started_at"] - queued["since"]
    assert until(lambda: client.pool("timed")["details"]["start_delay"]) > 0.6 * waited > 1
    back_to_zero(site, project, "licensed")
    assert "may have been lost" not in project.log


def a_worker_is_replaced_and_drained_ahead_of_its_time_limit(site, project):
    pool = {**SERVER, "min_replicas": 1, "max_replicas": 1, "slurm": {"time_limit": "1m"}}
    up(site, project, {"limited": pool})
    [old] = project.wait_for(1, "limited", state="ready")
    assert site.show(old["id"])["TimeLimit"] == "00:01:00"
    tell(old, "hold")
    project.wait_for(1, "limited", id=old["id"], drain_cause="time_limit")
    until(lambda: site.workers("limited") > {old["id"]})
    tell(old, "drop")  # The time limit is real, so wait for the replacement only afterwards.
    until(lambda: not project.workers("limited", id=old["id"]))
    until(lambda: project.workers("limited", state="ready"))
    until(lambda: site.show(old["id"])["JobState"] == "FAILED")  # It exits on SIGTERM.
    assert "may have been lost" not in project.log


def preemption_starts_a_drain_and_a_cancelled_job_is_a_reported_loss(site, project):
    profiles = {"fpga": {"executor": {"resources": {"fpga": 1}}}}
    pool = {**SERVER, "profile": "fpga", "min_replicas": 1, "slurm": OFTEN}
    up(site, project, {"meek": pool}, profiles=profiles)
    [first] = project.wait_for(1, "meek", state="ready")
    assert tell(first, "hold")["node"] == "n2"
    site.run("sbatch", "-p", "urgent", "--gres=fpga:1", "-o", os.devnull, "--wrap=true")
    project.wait_for(1, "meek", drain_cause="preempted", holds=["work"])
    project.wait_for(1, "meek", state="starting")
    tell(first, "drop")
    [second] = project.wait_for(1, "meek", state="ready")
    assert "may have been lost" not in project.log

    tell(second, "hold")
    site.run("scancel", site.show(second["id"])["JobId"])
    loss = f"{second['id']} was removed by something other than Ebbtide while it held 'work'"
    until(lambda: loss in project.log)
    project.wait_for(1, "meek", state="ready")


def a_job_that_slurm_cuts_short_runs_again_and_one_that_fails_does_not(site, project):
    profiles = {"two": {"executor": {"cores": 2}}}
    flags = tls_flags(project.directory, site.host)  # This story has the user's own certificate.
    up(site, project, {"cut": {"kind": "jobs", "profile": "two"}}, *flags, profiles=profiles)
    client, job = project.client, {"project": "a", "task_definition": "b"}
    first_try = "[ $EBBTIDE_ATTEMPT = 2 ] || { touch $EBBTIDE_JOB; sleep 600; }"
    scripts = first_try, f"trap 'exit 1' TERM; {first_try}"
    ids = client.submit([{**job, "command": ["sh", "-c", script]} for script in scripts])
    until(lambda: all((project.directory / str(id)).exists() for id in ids))
    site.run("scancel", site.show(client.job(ids[0])["worker"])["JobId"])
    ids = [*ids, *client.submit([{**job, "command": ["false"]}])]
    client.wait(ids, TIMEOUT)
    outcomes = [(each["state"], each["attempts"]) for each in map(client.job, ids)]
    assert outcomes == [("succeeded", 2), ("succeeded", 2), ("failed", 1)]
    assert "was removed by something other than Ebbtide while it held 'job-1'" in project.log


def what_cannot_run_fails_quickly_and_says_why(site, project):
    one = {"run": IDLE, "min_replicas": 1}
    pools = {
        "huge": {**one, "profile": "huge"},
        "endless": {**one, "slurm": {"time_limit": "30d"}},
        "misspelt": {**one, "slurm": {"partition": "mian"}},
        "lost": {**one, "workdir": "/no/such/place"},
        "broken": {**one, "run": "echo no licence >&2; exit 3"},
    }
    project.write(json.dumps(file_for(site, {"huge": one})))
    assert "cannot reach a controller at 127.0.0.1" in project.run(
        "up", "--listen", "127.0.0.1:0", code=1
    )
    up(site, project, pools, profiles={"huge": {"executor": {"resources": {"gpu": 3}}}})
    for pool, text in {
        "huge": "Requested node configuration is not available",
        "endless": "found unhealthy (Slurm has its job as pending (PartitionTimeLimit))",
        "misspelt": "invalid partition specified: mian",
        "lost": "No such file or directory: /no/such/place",
        "broken": "exited with code 3",
    }.items():
        until(lambda: says(project, pool, text))  # noqa: B023
    until(lambda: says(project, "broken", "no licence"))


def faults_of_slurms_commands_never_lead_past_the_maximum(site, project):
    sbatch = """
        [ -e full ] && { echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }
        [ -e mute ] || exec $real "$@"
        rm mute; $real "$@" >/dev/null
        echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv" >&2; exit 1
    """
    wrap(project, "sbatch", sbatch)
    wrap(project, "squeue", 'echo >>polls; $real "$@" | sed -f edits')
    project.write("", "edits")
    project.touch("mute")
    stuck = {**OFTEN, "options": ["--hold"]}
    pools = {
        "shaky": on_event("load", run=IDLE, max_replicas=2, slurm=OFTEN),
        "stuck": {"run": IDLE, "min_replicas": 1, "slurm": stuck},
    }
    up(site, project, pools)
    client = project.client

    def after_two_polls():
        count = len(project.read("polls"))
        until(lambda: len(project.read("polls")) > count + 2)

    # The job that was submitted without an answer is found, and is not submitted again.
    until(lambda: says(project, "stuck", "pending (JobHeldUser)"))
    [first] = site.jobs("stuck", "all")
    client.event("load", 1)
    [worker] = project.wait_for(1, "shaky", state="ready")

    # A state that is unknown counts, and so does a job that Slurm forgets while its worker runs.
    project.write(f"/^{worker['id']}/d; s/PENDING/DREAMING/", "edits")
    after_two_polls()
    assert says(project, "stuck", "Slurm has its job as dreaming")
    assert [each["id"] for each in project.workers("shaky")] == [worker["id"]]
    assert (site.workers("shaky"), site.workers("stuck")) == ({worker["id"]}, {first})

    # A job that vanishes is replaced.
    project.write(f"/^{first}/d", "edits")
    site.run("scancel", site.show(first)["JobId"])
    until(lambda: len(site.jobs("stuck", "all")) == 2)

    # At a limit it waits, and tries again as soon as one of its jobs has ended.
    project.touch("full")
    client.event("load", 2)
    until(lambda: says(project, "shaky", "takes no more jobs at present: QOSMaxSubmitJobPerUser"))
    (project.directory / "full").unlink()
    client.pause("stuck", 0)
    project.wait_for(2, "shaky", state="ready")
    assert len(site.jobs("shaky", "all")) == 2
    client.event("load", 0)
    back_to_zero(site, project, "shaky")


def an_ordinary_user_can_run_it_and_no_secret_shows_or_leaks(site, project):
    home = site.directory / "ada"
    pool = {**SERVER, "min_replicas": 1, "env": {"DB_PASSWORD": "${DB_PASSWORD}"}}
    site.run(*site.as_ada("mkdir", "project"))
    (home / "project/ebbtide.yaml").write_text(json.dumps(file_for(site, {"own": pool})))
    (home / ".profile").write_text("export FROM_PROFILE=secret-of-the-shell\n")
    url = f"http://{site.host}:{free_port(site.host)}"
    secrets = {
        "EBBTIDE_TOKEN": "secret-of-the-administrator",
        "AWS_SECRET_ACCESS_KEY": "secret-of-the-submitter",
        "DB_PASSWORD": "secret-of-the-pool",
    }
    project.environment |= {
        **secrets,
        "SBATCH_PARTITION": "urgent",
        "XDG_STATE_HOME": str(home / "state"),
    }
    command = site.as_ada(
        EBBTIDE, "up", "project/ebbtide.yaml", "--listen", url.removeprefix("http://")
    )
    with (project.directory / "up.log").open("w") as log:
        project.spawn(*command, stdout=log, stderr=log)
    project.client = Client(url, secrets["EBBTIDE_TOKEN"])
    [worker] = project.wait_for(1, "own", state="ready")

    job, variables = site.show(worker["id"]), tell(worker)["env"]
    assert (job["UserId"][-6:], job["Partition"], variables["USER"]) == ("(4321)", "main", "ada")
    assert variables.pop("DB_PASSWORD") == "secret-of-the-pool"
    assert "secret-of" not in str(variables)
    usual = {"PATH", "HOME", "USER", "LOGNAME", "PWD", "TMPDIR", "HOSTNAME", "LC_CTYPE"}
    assert os.environ.keys() & variables.keys() <= {*usual, "PYTHONUNBUFFERED", "SLURM_CONF"}
    listed = site.run("scontrol", "show", "job", "--details", job["JobId"])
    listed += site.run("squeue", "--format=%all", f"--jobs={job['JobId']}")
    listed += str([each.info for each in psutil.process_iter(["cmdline"])])
    for secret in (*secrets.values(), variables["EBBTIDE_WORKER_TOKEN"]):
        assert secret not in listed
    assert Path(job["StdOut"]).parent.stat().st_mode & 0o077 == 0
    assert f"hello from {worker['id']}" in project.client.logs("own", worker["id"])["text"]
    project.client.pause("own", 0)
    back_to_zero(site, project, "own")


def a_second_controller_takes_over_and_the_first_is_fenced(site, project):
    with Postgres() as postgres, Pair(project.directory, postgres.new_store(), site.host) as pair:
        first, second = pair.members
        clocks = Clocks(project.directory / "clocks")
        pool = on_event("load", **SERVER | clocks.run(WORKER), max_replicas=4)
        pair.write(**file_for(site, {"shared": pool}))
        wait = "until [ -e go ]; do sleep 0.1; done"
        # Read the script first, or the controller may be paused before it has sent it.
        submit = 'exec $real "$@" <script$$'
        wrap(first, "sbatch", f"cat >script$$; echo >>calls; [ -e slow ] && {wait}; {submit}")
        first.start()
        second.start()
        assert pair.roles() == [first, second]
        client = first.client = pair.client
        client.event("load", 1)
        [held] = first.wait_for(1, "shared", state="ready")
        before = tell(held, "hold")
        with pair.without(first):  # A follower shows workers a certificate that they trust.
            url, ca_file = before["env"]["EBBTIDE_URL"], str(first.state / "certificate.pem")
            assert url == pair.url.replace("http:", "https:")
            first.client = Client(url, first.token, ca_file=ca_file)
            first.wait_for(1, "shared", holds=["work"])

        # It is paused with one submission on its way, and two more to make.
        first.touch("slow")
        client.event("load", 4)
        until(lambda: len(first.read("calls")) == 2)
        first.pause()
        with pair.without(first):
            first.wait_for(3, "shared", state="starting")
            first.touch("go")
            until(lambda: len(first.workers("shared", state="ready")) >= 2)
            first.resume()
            until(lambda: "standing by" in first.log)
        assert pair.roles() == [second, first]
        assert len(first.read("calls")) == 2
        assert len(site.workers("shared")) <= 4
        client.event("load", 0)
        until(lambda: site.workers("shared") == {held["id"]}, TIMEOUT)
        assert tell(held, "drop") == before
        back_to_zero(site, first, "shared")
        clocks.check(client, "shared")


def a_job_that_rq_has_taken_holds_its_worker(site, project):
    with RedisServer(
        project.directory, "--bind", site.host, "127.0.0.1", "--protected-mode", "no"
    ) as server:
        url = f"redis://{site.host}:{server.port}"
        rules = [{"type": "rq", "url": url, "queue": "mail", "target": 1, "interval": 1}]
        up(site, project, {"mail": {"run": f"cd . && rq worker -u {url} mail", "rules": rules}})
        task = "until [ -e go ]; do sleep 0.2; done; touch done"
        site.run(
            Path(EBBTIDE).with_name("rq"), "enqueue", "-u", url, "-q", "mail", "os.system", task
        )
        until(lambda: [each for each in project.workers("mail") if each["holds"]], TIMEOUT)
        project.client.pause("mail", 0)
        until(lambda: says(project, "mail", "and has had SIGTERM"))
        project.touch("go")
        back_to_zero(site, project, "mail")
        assert (project.directory / "done").exists()


def the_guide_works_as_it_says(site, project):
    guide = (ROOT / "docs/guides/slurm.md").read_text()
    *_, change_directory, start = blocks(guide, "sh")[0].splitlines()
    assert start == "ebbtide up --listen $(hostname):7311"
    example = ROOT / change_directory.removeprefix("cd ")
    shutil.copytree(example, project.directory, dirs_exist_ok=True)
    assert all(excerpt in project.read("ebbtide.yaml") for excerpt in blocks(guide, "yaml"))
    project.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    project.up("--listen", f"{site.host}:7311")
    for step in "".join(blocks(guide, "console")).split("$ ")[1:]:
        command, *expected = step.splitlines()
        type_in(project, command, expected)
    assert project.stop() == 0
    until(lambda: not site.workers("solvers"))


STORIES = (
    a_worker_is_replaced_and_drained_ahead_of_its_time_limit,
    a_second_controller_takes_over_and_the_first_is_fenced,
    faults_of_slurms_commands_never_lead_past_the_maximum,
    preemption_starts_a_drain_and_a_cancelled_job_is_a_reported_loss,
    pending_jobs_are_withdrawn_first_and_their_wait_counts_as_start_time,
    a_job_that_slurm_cuts_short_runs_again_and_one_that_fails_does_not,
    what_cannot_run_fails_quickly_and_says_why,
    an_ordinary_user_can_run_it_and_no_secret_shows_or_leaks,
    a_job_that_rq_has_taken_holds_its_worker,
    the_guide_works_as_it_says,
)


@pytest.fixture(scope="module")
def outcomes(running_slurm, request, tmp_path_factory):
    """The stories mostly wait for Slurm, so they run at once, each with its own controller."""

    def run(story, project):
        with contextlib.closing(project):
            try:
                story(running_slurm, project)
            except BaseException as error:
                error.add_note(project.log)
                raise
        assert "Traceback" not in project.log

    ours = (item for item in request.session.items if "outcomes" in item.fixturenames)
    chosen = [item.callspec.params["story"] for item in ours]
    with running_slurm.entered(), pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("EBBTIDE_")]:
            patch.delenv(name)
        with ThreadPoolExecutor(5) as threads:
            projects = {story: Project(tmp_path_factory.mktemp("slurm")) for story in chosen}
            outcomes = {story: threads.submit(run, story, projects[story]) for story in chosen}
        running_slurm.cancel_all()
    return outcomes


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.__name__)
def test_side_by_side(outcomes, story):
    outcomes[story].result()


class TestContract(BackendContract):
    @pytest.fixture
    async def subject(self, site, tmp_path, monkeypatch):
        monkeypatch.setattr(scheduler.Slurm, "min_interval", 0.1)
        async with RemoteSubject(spec_of("slurm", "python"), tmp_path, site.host).running() as each:
            yield each


class TestStories(Stories):
    def check_shapes(self, site, groups):
        for worker, group in groups.items():
            job = site.show(worker)
            shape = job["CPUs/Task"], job.get("MinMemoryNode"), job.get("TresPerNode")
            assert shape == (("2", "1408M", "gres:gpu:1") if group == "gpu" else ("1", None, None))


@pytest.mark.timeout(900)
def test_each_spark_stage_gets_jobs_of_its_shape_and_no_task_is_repeated(site, project):
    pool = {"kind": "spark", "downscale_delay": 1, "slurm": OFTEN}
    arguments = up(site, project, {"etl": pool})

    def restart():
        project.stop(signal.SIGKILL)
        project.up(*arguments)

    def check(worker):
        job = site.show(worker["id"])
        shape = job["CPUs/Task"], job["MinMemoryNode"], job["TresPerNode"]
        assert shape == ("2", "10G", "gres:gpu:2")

    run_the_stages(project, SparkShell(project, "etl", **DYNAMIC), restart, check)


def test_the_example_study_gives_the_right_table_despite_a_crash(site, project):
    """It takes both of the cluster's licences, so it cannot run beside the other stories."""
    project.environment["BACKEND"] = "slurm"
    run_the_study(project, "--listen", f"{site.host}:{free_port(site.host)}")
    solver = next(project.client.jobs("wing", "solve"))["worker"]
    assert site.show(solver)["Licenses"] == "solver:1"
    until(lambda: not site.workers("study"), TIMEOUT)


def test_workers_are_served_and_drained_while_slurmctld_is_down(site, project):
    up(site, project, {"lasting": on_event("load", **SERVER, slurm=OFTEN)})
    project.client.event("load", 2)
    held, idle = project.wait_for(2, "lasting", state="ready")
    before = tell(held, "hold")
    site.order("stop-slurmctld")
    try:
        project.client.event("load", 3)
        until(lambda: says(project, "lasting", "Unable to contact slurm controller"))
        project.client.drain("lasting", idle["id"])
        until(lambda: not project.workers("lasting", id=idle["id"]))
    finally:
        site.order("start-slurmctld")
    until(lambda: len(project.workers("lasting", state="ready")) == 3, TIMEOUT)
    assert len(site.workers("lasting")) == 3
    assert tell(held) == before
    assert project.stop(signal.SIGTERM) == 0
    assert len(site.workers("lasting")) == 3
    site.cancel_all()
