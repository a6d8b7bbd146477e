"""Jobs' directories, inputs and outputs, with a real controller and real evaluators."""

import contextlib
import json
import os
import random
import shutil
import signal
import threading
from pathlib import Path

import psutil
import pytest

from ebbtide import BadInput, Client, NotFound, NotReady
from ebbtide.client._transport import route
from ebbtide.model.files import CHUNK, chunk_id
from tests.signals.sources import leave_the_clouds
from tests.support.controllers import Pair
from tests.support.disks import SmallDisk
from tests.support.project import Project
from tests.support.servers import Web, free_port, moto
from tests.support.stores import sql
from tests.support.waiting import until

TIMEOUT = 120
POOL = {"kind": "jobs", "mode": "deployment", "application": "sh", "max_replicas": 1}
TABLES = "job_files", "file_sets", "file_set_chunks", "file_chunks", "file_contents"


def write(project, pool=(), **top):
    (scratch := project.directory / "scratch").mkdir(exist_ok=True)
    keys = {**POOL, "profile": "four", "env": {"TMPDIR": str(scratch)}, **dict(pool)}
    profiles = {"four": {"executor": {"cores": 4}}}
    project.write(json.dumps({"pools": {"p": keys}, "profiles": profiles, **top}))


def job(script, **keys):
    common = {"project": "wing", "task_definition": "t", "applications": ["sh"]}
    return {**common, "command": ["sh", "-c", script], **keys}


def run(client, *jobs):
    client.wait(ids := client.submit(jobs), TIMEOUT)
    return [client.job(id) for id in ids]


def tree(directory):
    files = (each for each in Path(directory).rglob("*") if each.is_file())
    return {str(each.relative_to(directory)): each.read_bytes() for each in files}


def fetched(client, id, directory):
    *_, log = client.fetch(id, directory)
    log.unlink()
    return tree(directory)


def chunks_in(state):
    return sorted((state / "state.db-files").glob("??/*"))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def wait_for(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


@pytest.fixture
def here(project, monkeypatch):
    """The test runs in the project's directory, as a user's program would."""
    monkeypatch.chdir(project.directory)
    return project.directory


def test_a_job_has_its_inputs_and_those_of_its_prerequisites_and_leaves_its_outputs(project, here):
    write(project)
    project.up()
    client, large = project.client, noise(2 * CHUNK + 5)
    for case in "abc":
        (here / "cases" / case / "empty").mkdir(parents=True)
        (here / "cases" / case / "size").write_text(case * 3)
        (here / "cases" / case / "wing.stl").write_bytes(large)
    (here / "mesh").write_text(
        '#!/bin/sh\ntest -d "$1/empty" && ! test -e ebbtide.yaml && ! test -x "$1/size" || exit 9\n'
        'mkdir out; cat "$1/size" > "out/$2.txt"; cp "$1/size" same; cp "$1/wing.stl" .big\n'
        'cp mesh "out/$2.sh"; pwd\n'
    )
    (here / "mesh").chmod(0o755)
    (here / "cases.csv").write_text("case\na\nb\nc\n")
    submit = "submit", "--project", "wing", "--application", "sh", "--task-definition"
    sweep = *submit, "mesh", "--sweep", "cases.csv", "--key", "{case}", "--input", "mesh"
    outputs = "--output", "out/{case}.*", "--output", "./same", "--output", ".big"
    sweep += "--input", "cases/{case}", *outputs, "--wait", "./mesh", "cases/{case}", "{case}"
    assert project.run(*sweep) == "3 jobs: 3 succeeded\n"
    # Three inputs and three outputs have the large file, which is stored once.
    assert sum(each.stat().st_size for each in chunks_in(project.state)) < 1.01 * len(large)
    assert len({client.output(id) for id in (1, 2, 3)}) == 3
    assert not list((here / "scratch").glob("*/job-*"))

    assert project.run("jobs", "fetch", "2").split() == [
        f"job-2/{name}" for name in (".big", "out/b.sh", "out/b.txt", "same", "job-2.log")
    ]
    got = tree("job-2")
    assert (got[".big"] == large, got["out/b.txt"], got["same"]) == (True, b"bbb", b"bbb")
    assert got["job-2.log"].decode() == client.output(2)
    assert [os.access(f"job-2/out/b.{end}", os.X_OK) for end in ("sh", "txt")] == [True, False]

    script = "cat out/*.txt $EBBTIDE_AFTER/*/same; echo; cat ../after/jobs.json"
    one, summary, misled = run(
        client,
        job("cat same", after=2),
        job(script, after_definition="mesh"),
        job("cat same", after_definition="mesh"),
    )
    assert client.output(one["id"]) == "bbb"
    contents, listed = client.output(summary["id"]).splitlines()
    assert contents == "aaabbbccc" * 2
    assert [(each["id"], each["parameters"]["case"]) for each in json.loads(listed)] == [
        *enumerate("abc", 1)
    ]
    assert "'same' came from more than one place" in client.output(misled["id"])

    # The usual slips change nothing.
    assert project.run(*sweep) == "3 jobs: 3 succeeded\n"
    (here / "cases/b/size").write_text("edited")
    assert "job 2, which differs in its inputs" in project.run(*sweep, code=2)
    shutil.rmtree(here / "cases/c")
    assert "there is no input 'cases/c'" in project.run(*sweep, code=2)
    assert "without '..'" in project.run(*submit, "t", "--output", "../x", "true", code=2)
    with pytest.raises(BadInput, match="would both give the job a 'size'"):
        client.submit([job(":", inputs=[here / "cases/a/size", here / "cases/b/size"])])
    assert len(list(client.jobs())) == 6

    (here / "own").mkdir()
    (here / "own/mesh").write_text("the user's own")
    project.run(*submit, "t", "--workdir", "own", "--output", "x", "--wait", "touch", "x")
    assert fetched(client, 7, "x") == {"x": b""} and (here / "own/x").exists()
    links = (
        "echo in > real; ln -s real inside; ln -s /etc/passwd outside; ln -s / root; mkfifo fifo"
    )
    clash, absent, typo, linked, failed, retried = run(
        client,
        job(":", workdir="own", inputs="mesh"),
        job(":", workdir="nowhere"),
        job("touch a.csv", outputs=["a.csv", "b.csv"]),
        job(links, outputs=["*", "**/passwd", "root/etc/*"]),
        job("echo clue > dump; exit 3", outputs=["dump", "result"]),
        job("touch $EBBTIDE_ATTEMPT; [ $EBBTIDE_ATTEMPT = 2 ]", outputs="*", retries=1),
    )
    assert "has another 'mesh', which is not overwritten" in clash["reason"]
    assert (here / "own/mesh").read_text() == "the user's own"
    assert "has no directory" in absent["reason"] and absent["exit_code"] is None
    assert (typo["state"], typo["reason"]) == ("failed", "it did not write 'b.csv'")
    assert fetched(client, linked["id"], "linked") == {"real": b"in\n", "inside": b"in\n"}
    assert "'outside' is a link that leads outside" in client.output(linked["id"])
    assert failed["reason"] == "it exited with code 3"
    assert fetched(client, failed["id"], "failed") == {"dump": b"clue\n"}
    assert fetched(client, retried["id"], "retried") == {"2": b""}


def test_files_outlast_crashes_and_a_restore_and_go_with_their_jobs(
    project, here, tmp_path_factory
):
    write(project)
    project.up(*(listen := ("--listen", f"127.0.0.1:{free_port()}")))
    client, data = project.client, noise(3 * CHUNK)
    (here / "data").write_bytes(data)

    # The controller is killed between two chunks of an input, and the upload goes on.
    sent, send = [], client._send

    def send_and_kill(method, *arguments, **options):
        reply = send(method, *arguments, **options)
        if method == "PUT":
            sent.append(arguments[0])
            if len(sent) == 1:
                project.stop(signal.SIGKILL)
                threading.Thread(target=project.up, args=listen).start()
        return reply

    client._send = send_and_kill
    script = "cat data data > twice; echo $EBBTIDE_ATTEMPT > attempt"
    script += f"; echo $PPID > {here}/evaluator; touch {here}/began.$EBBTIDE_ATTEMPT"
    script += f"; {wait_for(here / 'go')}; touch {here}/ended"
    [id] = client.submit([job(script, inputs="data", outputs=["twice", "attempt"])])
    assert len(sent) == len(set(sent)) == 3

    # The first evaluator is killed, and the next one removes what it left.
    until((here / "began.1").exists, TIMEOUT)
    with pytest.raises(BadInput, match="is running, and has no outputs"):
        client.fetch(id)
    [left] = (here / "scratch").glob("*/job-*")
    evaluator = psutil.Process(int(project.read("evaluator")))
    for process in (evaluator, *evaluator.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until((here / "began.2").exists, TIMEOUT)
    assert not left.exists()

    # The job ends while no controller runs, and its outputs wait for the next.
    project.stop(signal.SIGKILL)
    project.touch("go")
    until((here / "ended").exists, TIMEOUT)
    project.up(*listen)
    assert client.wait([id], TIMEOUT) == {id: "succeeded"}
    expected = {"twice": data * 2, "attempt": b"2\n"}
    assert fetched(client, id, "first") == expected

    project.run("backup", "backup.db")
    with contextlib.closing(other := Project(tmp_path_factory.mktemp("restored"))):
        write(other)
        other.run("restore", str(here / "backup.db"))
        other.up()
        assert fetched(other.client, id, "restored") == expected
        assert sql(other.state / "state.db", "SELECT name FROM file_contents") == []

    # A damaged chunk is never passed off as the file, and sending the file again mends it.
    next(each for each in chunks_in(project.state) if each.stat().st_size == CHUNK).write_text("x")
    with pytest.raises(NotFound, match="damaged"):
        client.fetch(id, "damaged")
    assert "twice" not in tree("damaged")
    run(client, job(":", inputs="data"))
    assert fetched(client, id, "mended") == expected

    # An upload that was given up expires, and so does a write that a crash cut short.
    abandoned = {"files": [{"path": "a", "size": 2}], "chunks": [chunk_id(b"a"), chunk_id(b"b")]}
    half = client._request("POST", route("files"), abandoned)["id"]
    client._send("PUT", route("files", "chunks", chunk_id(b"a")), b"a")
    with pytest.raises(BadInput, match="not the chunk"):
        client._send("PUT", route("files", "chunks", chunk_id(b"b")), b"c")
    with pytest.raises(BadInput, match="has not been sent whole"):
        client._request("POST", route("jobs"), {"jobs": [job(":", inputs=[half])]})
    project.stop(signal.SIGKILL)
    store = project.state / "state.db"
    sql(store, "UPDATE file_sets SET expires_at = expires_at - 3600")
    [[name]] = sql(store, "SELECT name FROM file_chunks WHERE NOT is_stored")
    (draft := project.state / f"state.db-files/{name[:2]}/{name}.new").parent.mkdir(exist_ok=True)
    draft.touch()
    write(project, {"keep_finished": 0})
    project.up()
    until(lambda: not any(sql(store, f"SELECT 1 FROM {table}") for table in TABLES), TIMEOUT)
    assert chunks_in(project.state) == []


def test_a_job_that_names_no_outputs_keeps_what_it_made_in_a_fresh_directory(project, here):
    write(project)
    project.up()
    client = project.client
    [first] = run(
        client, job("echo a > kept; echo b > edited; echo c > scratch", outputs=["*ed", "kept"])
    )
    [second] = run(
        client, job("mkdir new; cat kept > new/sum; echo d >> edited", after=[first["id"]])
    )
    assert fetched(client, first["id"], "first") == {"kept": b"a\n", "edited": b"b\n"}
    assert fetched(client, second["id"], "second") == {"new/sum": b"a\n", "edited": b"b\nd\n"}


def test_outputs_wait_on_their_worker_while_the_disk_is_full(project, here):
    with SmallDisk(here.with_name(f"{here.name}-disk"), "16m") as disk:
        write(project)
        project.up("--state", str(disk.path / "state"))
        client = Client(state=disk.path / "state")
        (disk.path / "other").write_bytes(bytes(8 * 2**20))
        (here / "data").write_bytes(data := noise(7 * 2**20))
        with pytest.raises(NotReady, match="'data': the controller's disk has no room"):
            client.submit([job(":", inputs="data")])
        [id] = client.submit([job(f"cp {here}/data .", outputs="data")])
        until(lambda: "disk has no room" in (client.job(id)["reason"] or ""), TIMEOUT)
        [worker] = client.pool("p")["workers"]
        assert (client.job(id)["state"], worker["holds"]) == ("running", [f"job-{id}"])
        assert "disk has no room" in client._states([id])["obstacles"][0]
        assert run(client, job(":"))[0]["state"] == "succeeded"  # The store still has its room.
        (disk.path / "other").unlink()
        assert client.wait([id], TIMEOUT) == {id: "succeeded"}
        assert fetched(client, id, "out") == {"data": data} and client.job(id)["attempts"] == 1
        project.close()


def test_a_team_has_its_own_files_within_its_storage(project, here):
    def teams(storage):
        write(
            project,
            {"team": "aero"},
            teams={"aero": {"trusted": True, "storage": storage}, "crash": {}},
        )

    teams("1m")
    project.up()
    url = project.client._find()[0].url
    aero, crash = (
        Client(url, Client(url, project.token, team=team).create_token(team, "submitter"))
        for team in ("aero", "crash")
    )
    (here / "secret").write_bytes(secret := noise(600_000))
    (here / "more").write_bytes(noise(600_000, 1))
    [done] = run(aero, job(":", inputs="secret", outputs="secret"))
    assert fetched(project.client, done["id"], "administrator") == {"secret": secret}
    with pytest.raises(BadInput, match="team aero has no room left"):
        aero.submit([job(":", inputs="more")])

    manifest = aero._request("GET", route("jobs", str(done["id"]), "files"))
    id = aero._request("POST", route("files"), manifest)["id"]
    [theirs] = crash.submit([job(":")])
    with pytest.raises(NotFound):
        crash.fetch(done["id"])
    for owner in (done["id"], theirs):
        with pytest.raises(NotFound):
            crash._send("GET", route("jobs", str(owner), "files", "chunks", chunk_id(secret)))
    with pytest.raises(BadInput, match="has not been sent"):
        crash._request("POST", route("jobs"), {"jobs": [job(":", inputs=[id])]})
    assert crash._request("POST", route("files"), manifest)["missing"] == [chunk_id(secret)]

    large = job("head -c 2000000 /dev/urandom > out", outputs="out")
    kept, cancelled = ids = aero.submit([large, large])
    until(lambda: all("no room left" in (aero.job(id)["reason"] or "") for id in ids), TIMEOUT)
    aero.cancel(cancelled)
    teams("8m")
    assert aero.wait([kept], TIMEOUT) == {kept: "succeeded"}
    project.wait_for(1, holds=[])
    assert fetched(aero, cancelled, "cancelled") == {}

    teams = {"aero": {"trusted": True}, "crash": {}}
    write(project, {"team": "aero", "keep_finished": 0}, teams=teams)
    project.stop()
    project.up()
    counter = "SELECT value FROM counters WHERE name = 'storage/aero'"
    store = project.state / "state.db"
    # Only the set that the test declared again is left, until it expires.
    until(lambda: len(secret) < sql(store, counter)[0][0] < len(secret) + 1000, TIMEOUT)


def test_a_follower_passes_files_on_and_has_them_after_a_takeover(postgres, project, here):
    """The controllers share only the database. The backup is then restored to SQLite, and back."""
    (here / "data").write_bytes(data := noise(CHUNK + 5))
    with Pair(here, postgres.new_store()) as pair:
        pair.write(pools={})
        leader, follower = pair.members
        leader.start()
        follower.start()
        assert pair.roles() == [leader, follower]
        client = Client("{}:{}".format(*follower.address), leader.token)
        [id] = client.submit([job(":", inputs="data", outputs="data")])
        chunks = chunk_id(data[:CHUNK]), chunk_id(data[CHUNK:])

        def read():
            paths = (route("jobs", str(id), "files", "chunks", chunk) for chunk in chunks)
            return b"".join(client._send("GET", path) for path in paths)

        assert read() == data
        assert leader.stop() == 0
        shutil.rmtree(leader.state)
        assert read() == data
        follower.run("backup", str(here / "backup.db"))

    write(project)
    project.run("restore", "backup.db")
    assert len(chunks_in(project.state)) == 2
    write(project, store=(store := postgres.new_store()))
    project.run("restore", ".ebbtide/state.db")
    shutil.rmtree(project.state / "state.db-files")
    project.up()
    [copy] = run(project.client, job("cp data copy", after=id, outputs="copy"))
    assert fetched(project.client, copy["id"], "out") == {"copy": data}
    assert project.stop() == 0
    write(project, {"keep_finished": 0}, store=store)
    project.up()
    until(lambda: not any(sql(store, f"SELECT 1 FROM {table}") for table in TABLES), TIMEOUT)


@pytest.mark.xdist_group("moto")
def test_files_go_to_a_bucket_and_older_ones_stay_readable(project, here, monkeypatch):
    from moto.s3.models import s3_backends

    leave_the_clouds(monkeypatch, here)
    s3 = s3_backends["123456789012"]["aws"]
    with Web(moto()) as server:
        project.environment |= {
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
            "AWS_ENDPOINT": server.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }
        write(project)
        project.up()
        client = project.client
        [old] = run(client, job("echo old > old", outputs="old"))
        write(project, files="s3://studies/of/ebbtide/")
        until(lambda: "reloaded" in project.log)
        (here / "data").write_bytes(data := noise(CHUNK + 5))
        new = job("cat old data > both", after=old["id"], inputs="data", outputs="both")
        with pytest.raises(NotReady, match=r"s3://studies/of/ebbtide fails.*NoSuchBucket"):
            client.submit([new])
        s3.create_bucket("studies", "us-east-1")
        s3.put_object("studies", "of/ebbtide/foreign", b"")
        [done] = run(client, new)
        assert fetched(client, done["id"], "out") == {"both": b"old\n" + data}
        assert (len(chunks_in(project.state)), len(s3.buckets["studies"].keys)) == (1, 5)

        assert project.stop() == 0
        write(project, {"keep_finished": 0})
        project.up()
        until(lambda: list(s3.buckets["studies"].keys) == ["of/ebbtide/foreign"], TIMEOUT)
        until(lambda: not chunks_in(project.state))
