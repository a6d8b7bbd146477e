"""Dependencies, results and bulk changes, with the real commands and evaluators."""

import csv
import json
import signal
from collections import Counter
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from ebbtide import BadInput, NotFound
from tests.acceptance.test_jobs import UNTIL_GO, job, write
from tests.support.waiting import until

MESH = 'test "$0" != stall || test -e mended'
SOLVE = '''printf '{"moment": -%s, "note": "=%s"}' "$0" "$EBBTIDE_ATTEMPT" > "$EBBTIDE_RESULT"'''


def test_a_study_is_submitted_at_once_and_ends_in_one_table(project, store_url):
    write(project, {"store": store_url})
    project.write("case,alpha,who\nclimb,4,ü\nstall,18,@me\n", "cases.csv")
    project.write("case,alpha,who\nclimb,4,ü\nspin,18,@me\n", "other.csv")
    project.up()

    def submit(name, *arguments, code=0):
        return project.run(
            "submit", "--project=w", "--task-definition", name, *arguments, code=code
        )

    submit("mesh", "--sweep=cases.csv", "sh", "-c", MESH, "{case}")
    solve = "--after-definition=mesh", "sh", "-c", SOLVE, "{alpha}"
    assert "matches the row with 'case=spin'" in submit(
        "solve", "--sweep=other.csv", *solve, code=2
    )
    assert "there is no job 9 to wait for" in submit("sum", "--after=9", "true", code=2)
    assert submit("solve", "--sweep=cases.csv", *solve).split()[:2] == ["3", "4"]
    summary = "sum", "--after-definition=solve", "--key=sum", "--wait", "echo", "all done"
    assert "Job 5 did not succeed: it depends on job 2, which failed" in submit(*summary, code=1)
    assert project.client.wait([3, 4]) == {3: "succeeded", 4: "blocked"}

    project.touch("mended")
    project.stop(signal.SIGKILL)
    project.up()
    assert project.run("jobs", "retry", "--project=w") == "Retrying 1 job.\n"
    assert "all done" in submit(*summary)
    text = project.run("jobs", "results", "--project=w", "--task-definition=solve")
    rows = list(csv.DictReader(text.splitlines()))
    assert all(float(row.pop("seconds")) > 0 for row in rows)
    same = {"task_definition": "solve", "state": "succeeded", "note": "'=1"}
    assert rows == [
        {**same, "id": "3", "case": "climb", "alpha": "4", "who": "ü", "moment": "-4"},
        {**same, "id": "4", "case": "stall", "alpha": "18", "who": "'@me", "moment": "-18"},
    ]
    everything = project.json("jobs", "results", "--project=w")["rows"]
    assert everything[3]["result"] == {"moment": -18, "note": "=1"} and len(everything) == 5


def test_a_summary_does_not_wait_for_a_row_that_was_corrected(project):
    write(project, {})
    project.up()
    submit = "submit", "--project=w", "--wait", "--task-definition"
    solve = *submit, "solve", "--sweep=cases.csv", "--key={case}", "sh", "-c", MESH, "{case}"
    project.write("case\nclimb\nstall\n", "cases.csv")
    project.run(*solve, code=1)
    project.write("case\nclimb\ncruise\n", "cases.csv")
    project.run(*solve)
    project.run(*submit, "sum", "--after-definition=solve", "true")
    assert project.client.job(4)["after"] == [1, 3]
    project.write("case\nclimb\nstall\n", "cases.csv")
    assert "leave out 1 earlier job, for rows that cases.csv" in project.run(*solve, code=1)


def test_python_submits_numbers_and_paths_and_changes_jobs_in_bulk(project):
    write(project, max_replicas=1)
    project.up()
    client, result = project.client, '"$EBBTIDE_RESULT"'
    words = [np.int64(3), 0.5, np.float32(0.1), Fraction(1, 2), Path("a/b")]
    parameters = {"n": np.int64(3), "x": np.float32(0.1), "in": Path("a")}
    ids = client.submit(
        [
            job(":", command=["echo", *words], env={"N": 1}, parameters=parameters),
            job(f"echo oops > {result}"),
            job(f"mkdir {result}"),
            job(f"test $EBBTIDE_ATTEMPT = 2 || (echo 1 > {result}; false)"),
        ]
    )
    seen = []
    client.wait(ids, progress=seen.append)
    assert seen[-1].counts == {"succeeded": 1, "failed": 3}
    assert client.output(1) == "3 0.5 0.1 1/2 a/b\n"
    assert client.job(1)["parameters"] == {"n": 3, "x": 0.1, "in": "a"}
    assert client.job(2)["reason"].startswith("its result is not JSON")
    assert client.job(3)["reason"] == "its result cannot be read: Is a directory"
    assert client.job(4)["result"] == {"result": 1}
    assert client.retry([1, 4]) == 1
    assert client.wait([4]) == {4: "succeeded"} and client.job(4)["result"] == {}
    with pytest.raises(BadInput, match=r"command\.1: input should be a valid string"):
        client.submit([job(":", command=["echo", True])])

    first, *queued = client.submit([job(UNTIL_GO)] * 3)
    queued += client.submit([job(":", after=first)])
    until(lambda: client.job(first)["state"] == "running")
    with pytest.raises(NotFound, match="there is no job 99"):
        client.cancel([first, 99])
    assert project.run("jobs", "cancel", "--pending", "--project=a") == "Cancelled 3 jobs.\n"
    assert client.cancel(first, pending=True)["state"] == "running"
    assert project.run("jobs", "retry", "--project=a", "--cancelled") == "Retrying 5 jobs.\n"
    assert client.cancel(queued[:2]) == 2
    project.touch("go")
    assert list(client.wait(queued).values()) == ["cancelled", "cancelled", "succeeded"]


def test_very_short_jobs_run_once_each_and_none_waits_behind_a_long_one(project):
    write(project, max_replicas=2)
    project.up()
    client, note = project.client, "echo $EBBTIDE_JOB >> runs"
    jobs = [job(note)] * 400
    jobs[100] = job(f"{note}; {UNTIL_GO}")
    ids = client.submit(jobs)
    until(lambda: len(project.read("runs").split()) > 150)
    project.stop(signal.SIGKILL)
    project.up()
    long = ids.pop(100)
    assert set(client.wait(ids, timeout=120).values()) == {"succeeded"}
    project.touch("go")
    assert client.wait([long]) == {long: "succeeded"}
    assert Counter(map(json.loads, project.read("runs").split())) == Counter(range(1, 401))
    assert {each["attempts"] for each in client.jobs()} == {1}
