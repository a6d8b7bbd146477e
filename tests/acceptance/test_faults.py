"""Real faults, met by a real controller that has a pool of each kind."""

import contextlib
import os
import signal

import pytest

from ebbtide import Client, EbbtideError
from tests.support.disks import SmallDisk
from tests.support.estate import Estate, Sender, job
from tests.support.servers import Postgres
from tests.support.stores import contents, sql
from tests.support.waiting import until


@pytest.fixture
def estate(project):
    with contextlib.closing(Estate(project)) as estate:
        yield estate


def assert_a_backup_has_what_was_acknowledged(project, sender, name):
    jobs, failures = dict(sender.jobs), len(sender.failures)
    rows = project.json("backup", name)["rows"]
    saved = dict(sql(project.directory / name, "SELECT id, key FROM jobs"))
    assert jobs.items() <= saved.items() and rows["jobs"] == len(saved)
    assert sql(project.directory / name, "SELECT value FROM counters") == [(max(saved),)]
    assert len(sender.failures) == failures


def test_work_outlasts_a_freeze_a_kill_a_move_to_postgresql_and_its_crash(project, estate):
    """One story, since a Dask pool takes most of the time to start."""
    estate.set_leases(lease := 6)
    estate.write()
    project.up()
    estate.begin()

    with Postgres() as server, Sender(project) as sender:
        sender.goes_on()
        project.process.send_signal(signal.SIGSTOP)
        with pytest.raises(EbbtideError, match="the controller did not answer: timed out"):
            Client(state=project.directory / ".ebbtide", timeout=lease + 1).event("load", add=0)
        project.process.send_signal(signal.SIGCONT)
        until(lambda: "the event loop stalled for" in project.log)
        sender.goes_on()
        estate.assert_undisturbed()

        assert_a_backup_has_what_was_acknowledged(project, sender, "sqlite.db")

        project.stop(signal.SIGKILL)
        assert "no controller answers at" in project.run("status", code=1)
        project.up()
        sender.goes_on()
        estate.assert_undisturbed()

        move = "restore", ".ebbtide/state.db"
        estate.write(store=(url := server.new_store()))
        assert f"a controller is using {project.state}/state.db" in project.run(*move, code=1)
        project.stop(signal.SIGKILL)
        project.run(*move)
        assert contents(url) == contents(project.state / "state.db")
        project.up()
        assert "state.db is not used" in project.log
        sender.goes_on()
        estate.assert_undisturbed()

        assert_a_backup_has_what_was_acknowledged(project, sender, "postgresql.db")

        request = estate.request()
        server.stop()
        until(lambda: "the store failed" in str(project.client.status()["problems"]))
        with pytest.raises(EbbtideError, match="the store failed"):
            project.client.resume("paused")
        assert estate.get() == estate.server
        server.start()
        sender.goes_on()
        until(lambda: not project.client.status()["problems"])
        estate.assert_undisturbed()

        sender.stop()
        sender.assert_nothing_is_lost()
        estate.finish()
        assert request.result() == estate.server
    assert server.PASSWORD not in project.log


def test_a_full_disk_refuses_what_it_cannot_keep_and_ends_no_work(project, estate):
    with SmallDisk(project.directory / ".ebbtide") as disk:
        estate.write()
        project.up()
        estate.begin()
        request, client = estate.request(), project.client
        with Sender(project) as sender:
            sender.goes_on()
            disk.fill()
            until(lambda: len(sender.failures) > 8)
        refusal = f"database or disk is full; free some space on the disk that has {disk.path}"
        for write in (
            lambda: client.submit([job(":")]),
            lambda: client.event("load", 1),
            lambda: client.resume("paused"),
            lambda: client.remove_tenant("consumers", "orders"),
        ):
            with pytest.raises(EbbtideError, match=refusal):
                write()
        assert refusal in project.run("status") and refusal in project.log
        project.touch("open")  # The job ends, and neither its result nor a log can be written.
        assert request.result() == estate.server
        project.wait_for(0, "tasks")
        assert client.job(estate.job)["state"] == "running"

        project.stop(signal.SIGKILL)
        assert "No space left on device" in project.run("up", code=1)
        disk.free()
        project.up()
        sender.assert_nothing_is_lost()
        estate.finish()
        assert client.pool("paused")["desired"] == 0
        assert client.tenant("consumers", "orders")["running"] == 3
        assert [event for _, event, *_ in estate.history.events()] == ["start"] * 3


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_the_work_of_a_frozen_or_killed_worker_goes_to_another(project, estate, number):
    del estate.pools["etl"]
    estate.set_leases(3)
    for name in (replaced := ("api", "solvers", "consumers")):
        estate.pools[name] |= {"max_replicas": 2, "stop_timeout": "1s"}
    probe = {"path": "/", "interval": "500ms", "timeout": "2s", "failures": 2}
    estate.pools["api"]["readiness_probe"] = probe
    estate.write()
    project.up()
    estate.begin()
    for worker in estate.workers.values():
        os.kill(worker["pid"], number)

    client = project.client
    until(lambda: project.read("runs") == "1\n2\n")
    until(lambda: set(estate.history.starts().values()) == {2})
    for name in replaced:
        project.wait_for(0, name, id=estate.workers[name]["id"])
    assert estate.get() != estate.server
    if number == signal.SIGSTOP:
        # Nothing says that its work is dead, so it keeps its hold.
        project.wait_for(1, "tasks", state="draining", holds=["task"])
        os.kill(estate.workers["tasks"]["pid"], signal.SIGCONT)
        assert "was silent for 3s while it had 1 job" in project.log
        assert "has fallen silent" in project.log and "readiness probe failed" in project.log
    else:
        until(
            lambda: "SIGKILL from something other than Ebbtide while it held 'task'" in project.log
        )
        assert all("signal 9" in str(client.pool(name)["problems"]) for name in replaced)
    project.touch("open")
    project.wait_for(0, "tasks")
    assert (project.directory / "finished").exists() == (number == signal.SIGSTOP)
    assert client.wait([estate.job]) == {estate.job: "succeeded"}
    assert client.job(estate.job)["attempts"] == 2
