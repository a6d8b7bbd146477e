"""The real commands, on a store that is damaged or too new."""

import contextlib
import json
import signal

from ebbtide import Client
from tests.support.estate import Estate, job
from tests.support.filled import filled
from tests.support.stores import contents, files_of, sql
from tests.support.waiting import until


def test_a_store_that_has_lost_its_log_is_refused_and_a_backup_brings_it_back(project):
    project.pool("sleep 600")
    project.up("--state", "elsewhere")
    client, store = Client(state=project.directory / "elsewhere"), "elsewhere"
    client.pause("p", 0)
    assert project.run("backup", "b.db").startswith(f"Backed up {project.directory / store}")
    assert "is not overwritten" in project.run("backup", "b.db", code=2)
    assert "is using the state directory" in project.run("restore", "b.db", code=1)
    client.resume("p")
    project.stop(signal.SIGKILL)

    path = project.directory / store / "state.db"
    path.with_name("state.db-wal").unlink()
    before = files_of(path)
    refusal = project.run("up", "--state", store, "--listen=127.0.0.1:0", code=1)
    assert "its latest commits are lost" in refusal and "move state.db* away" in refusal
    assert "there is a store already" in project.run("restore", "b.db", "--state", store, code=1)
    assert "first add 'store'" in project.run("restore", str(path), "--state", store, code=2)
    assert files_of(path) == before

    for each in path.parent.glob("state.db*"):
        each.unlink()
    assert project.json("restore", "b.db", "--state", store)["rows"]["overrides"] == 1
    project.up("--state", store)
    assert client.pool("p")["paused"]
    assert {each.stat().st_mode & 0o777 for each in path.parent.glob("state.db*")} == {0o600}


def test_a_newer_store_is_refused_untouched(project, store_url):
    project.write(json.dumps({"store": store_url, "pools": {}}))
    project.run("restore", str(filled(project.directory / "filled.db")))
    path = project.state / "state.db"
    sql(store_url or path, "UPDATE ebbtide_version SET version_num = '9999'")

    def all_of_it():
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1"
        return (contents(store_url), sql(store_url, tables)) if store_url else files_of(path)

    before = all_of_it()
    for command in ("up", "--listen=127.0.0.1:0"), ("backup", "b.db"):
        assert "run the newer Ebbtide that wrote it" in project.run(*command, code=1)
        assert all_of_it() == before


def test_a_controller_goes_on_from_the_filled_store(project):
    with contextlib.closing(Estate(project)) as estate:
        del estate.pools["etl"]  # So it is read back from the store, to be drained.
        estate.pools["api"]["target_wait"] = "5s"
        estate.write()
        project.run("restore", str(filled(project.directory / "filled.db")))
        project.touch("open")
        project.up()
        client = project.client
        assert client.submit([job(":")]) == [6]
        assert client.wait([3]) == {3: "succeeded"}  # Its evaluator is long gone.
        assert (project.read("runs"), client.job(4)["state"]) == ("2\n", "pending")
        assert (client.event("sent", add=0), client.pool("paused")["desired"]) == (2.5, 0)
        assert {each["name"] for each in client.tenants("consumers")} == {"orders", "clicks"}
        until(lambda: client.pool("api")["details"]["service_time"])
        until(lambda: "[etl] is removed" in project.log)
        assert "cannot be" not in project.log


def test_a_backup_needs_only_the_files_store(project):
    project.write("pools: {p: {run: a, max_replicas: '${UNSET}'}}")
    assert "no controller has run with it" in project.run("backup", "b.db", code=1)
    assert "there is no file" in project.run("restore", "b.db", code=2)
    assert "there is no directory" in project.run("backup", "missing/b.db", code=2)
    project.write("store: ${UNSET}\npools: {}")
    assert "ebbtide.yaml:1:8" in project.run("backup", "b.db", code=2)
