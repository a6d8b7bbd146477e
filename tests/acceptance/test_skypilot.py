import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from tests.support.project import ROOT
from tests.support.servers import free_port
from tests.support.waiting import until

EXAMPLE = ROOT / "examples/skypilot"
POLICY = """
service:
  replica_policy:
    max_replicas: 8
    target_qps_per_replica: 4
    upscale_delay_seconds: 120
    downscale_delay_seconds: 900
    autoscaling_rules:
    - type: cron
      metadata: {timezone: Europe/Paris, start: 30 8 * * 1-5, min_replicas: "3"}
    - type: cron
      metadata: {timezone: Europe/Paris, start: 0 19 * * 1-5, min_replicas: "0"}
    - type: node_based
      metadata: {scale_up_on: node_added, scale_down_on: node_removed, replicas_per_node: 1}
"""
# Like the real one, it can be activated only through the shell function that it provides.
CONDA = """\
#!/bin/sh
[ "$1" = info ] && echo "$PWD"
"""


def test_a_request_wakes_a_service_from_its_skypilot_file(project):
    shutil.copy(EXAMPLE / "server.py", project.directory)
    (project.directory / "etc/profile.d").mkdir(parents=True)
    project.write('conda() { export ACTIVE="$2"; }', "etc/profile.d/conda.sh")
    project.write(CONDA, "conda")
    (project.directory / "conda").chmod(0o755)
    project.environment |= {
        "PATH": f"{project.directory}:{os.environ['PATH']}",
        "TMPDIR": str(project.directory),
        "PHRASE": "opensesame",
    }
    project.write(
        f"""
        service:
          readiness_probe: /health
          replica_policy:
            {{max_replicas: 2, target_qps_per_replica: 0.05, upscale_delay_seconds: 0}}
        resources: {{ports: {free_port()}, use_spot: true}}
        envs: {{WORD: Hello}}
        secrets: {{PHRASE: null}}
        setup: |
          mkdir alone && echo "$WORD" > greeting && rmdir alone
        run: |
          conda activate chat
          echo "the phrase is $PHRASE"
          GREETING="$(cat greeting) $ACTIVE" python3 server.py --port $PORT
        """,
        "sky.yaml",
    )
    project.up("sky.yaml")
    assert re.search(r"sky.yaml:6:\d+: 'use_spot' is ignored", project.log)
    url = until(lambda: project.client.pool("service")["details"]["url"])
    assert project.workers("service") == []

    def ask(_=None):
        return urlopen(url, timeout=60).read().decode()

    assert ask() == "Hello chat from replica 1\n"
    with ThreadPoolExecutor(4) as threads:
        until(lambda: "Hello chat from replica 2\n" in threads.map(ask, range(4)))
    logs = project.run("logs", "service")
    assert "the phrase is ***" in logs
    assert "opensesame" not in logs + project.log + project.run("status", "--json")
    assert project.stop() == 0
    assert project.descendants() == []


def test_a_setup_that_fails_keeps_the_server_from_starting(project):
    project.environment["TMPDIR"] = str(project.directory)
    project.write("service: {replicas: 1}\nsetup: exit 7\nrun: touch ran-$PORT", "sky.yaml")
    project.up("sky.yaml", "--no-proxy")
    ended = until(lambda: project.client.pool("service")["ended"])
    assert ended[0]["exit_code"] == 7
    assert "setup failed with exit code 7" in project.run("logs", "service")
    assert not list(project.directory.glob("ran-*"))


@pytest.mark.parametrize(
    ("at", "reading", "desired"),
    [
        ("12:00", "qps=0", 3),
        ("23:00", "qps=0", 0),
        ("23:00", "qps=99", 8),
        ("23:00", "node_based=5", 5),
    ],
)
def test_a_policy_alone_can_be_planned(project, at, reading, desired):
    project.write(POLICY, "sky.yaml")
    plan = project.json("plan", "sky.yaml", f"--at=2030-01-07T{at}+01:00", f"--set={reading}")
    assert (plan["pools"]["service"]["desired"], plan["warnings"]) == (desired, [])


def test_a_policy_alone_is_valid_but_does_not_start(project):
    project.write(POLICY, "sky.yaml")
    assert project.json("validate", "sky.yaml")["pools"] == ["service"]
    assert "sky.yaml:2:1: the file has no 'run'" in project.run("up", "sky.yaml", code=2)


def test_the_example_plans_the_same_after_an_import(project):
    project.write(project.run("import", EXAMPLE / "service.yaml"))
    question = "--at=2030-01-07T12:00+01:00", "--set=qps=21"
    plan = project.json("plan", EXAMPLE / "service.yaml", *question)
    assert (plan["pools"]["service"]["desired"], plan["warnings"]) == (6, [])
    assert project.json("plan", "ebbtide.yaml", *question) == plan
