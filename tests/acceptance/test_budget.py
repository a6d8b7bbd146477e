import json
import sys

from tests.support.servers import free_port
from tests.support.waiting import until

FILE = f"""
budget: {{licence: 2}}
profiles:
  solver: {{executor: {{resources: {{licence: 1}}}}}}
pools:
  batch: &pool
    run: [{json.dumps(sys.executable)}, worker.py]
    profile: solver
    max_replicas: 5
    downscale_delay: 0s
    rules: [{{type: event, name: batch, target: 1}}]
  urgent:
    <<: *pool
    priority: 1
    rules: [{{type: event, name: urgent, target: 1}}]
"""
WORKER = """
import os, time
from ebbtide.worker import hold

with hold():
    while not os.path.exists("done"):
        time.sleep(0.02)
time.sleep(600)
"""


def test_licences_pass_to_a_higher_priority_once_the_work_is_done(project):
    project.write(FILE)
    project.script(WORKER)
    planned = project.json("plan", "--set", "batch=5", "--set", "urgent=1")["pools"]
    assert [pool["desired"] for pool in planned.values()] == [1, 1]
    assert planned["batch"]["reasons"][-2:] == [
        "The budget allows 1 instead of 5.",
        "Of the budget's 2 licence, batch has 1, urgent has 1.",
    ]

    project.up()
    project.client.event("batch", 5)
    until(lambda: [bool(each["holds"]) for each in project.workers("batch")] == [True, True])
    project.client.event("urgent", 2)
    project.wait_for(2, "batch", state="draining")
    assert "batch has 2; batch is draining 2" in project.run("explain", "urgent")
    assert not project.workers("urgent")
    project.touch("done")
    project.wait_for(2, "urgent", state="ready")
    assert not project.workers("batch")
    assert "Budget in use: 2 of 2 licence" in project.run("status")


def test_check_reads_each_signal_once_and_starts_nothing(project):
    project.environment["PASSWORD"] = "not-for-logs"
    project.write(
        f"""
        pools:
          p:
            run: touch started
            min_replicas: 1
            max_replicas: 5
            rules:
              - {{type: command, name: a, run: "echo >> reads; echo 4"}}
              - {{type: formula, expression: a / 8, target: 1}}
              - {{type: event, target: 1}}
          s:
            kind: shards
            run: touch started
            capacity: 1
            max_replicas: 1
            tenants:
              t:
                max_vreplicas: 1
                rules:
                  - {{type: command, run: "echo >> reads; echo 4", target: 1}}
                  - {{type: command, name: b, run: "echo $PASSWORD", target: 1}}
                  - {{type: redis, url: "redis://127.0.0.1:{free_port()}", key: q, target: 1}}
        """
    )
    lines = [" ".join(line.split()) for line in project.run("check", code=1).splitlines()]
    assert lines[1:6] == [
        "p a command 4",
        "p formula formula 0.5",
        "p event event skipped: only a running controller has its value",
        "s/t command command 4",
        "s/t b command unavailable: the command printed '***', not a number",
    ]
    assert lines[6].startswith("s/t redis redis unavailable: ")
    assert project.read("reads") == "\n"
    assert not (project.directory / "started").exists()
