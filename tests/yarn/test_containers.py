"""What the real ResourceManager is asked for, and what the real nodes are given."""

import sys
import tarfile
import zipfile

from ebbtide.backends.processes.system import command_of
from tests.support.waiting import until
from tests.yarn.pools import ONE_CLUSTER, facts, pool, says, up, write

pytestmark = ONE_CLUSTER
SECRET = "not-for-yarn-to-show"


def test_each_profile_gets_its_own_shape_or_the_reason_why_not(site, project):
    executors = {
        "small": {"cores": 0.5, "memory": "128m"},
        "large": {"cores": 3, "memory": "5g"},
        "gpu": {"cores": 2, "memory": "1g", "memory_overhead": "1g", "resources": {"gpu": 3}},
        "licensed": {"resources": {"licence": 1}},
        "huge": {"memory": "400g"},
        "unknown": {"resources": {"tpu": 1}},
        "mixed": {"memory": "40g", "resources": {"gpu": 1}},
    }
    names = {"resource_types": {"licence": "solver"}}
    pools = {name: pool(project, site, name, names, profile=name) for name in executors}
    write(project, pools, **executors)
    up(project)
    for name in executors:
        project.client.event(name, 1)

    says(project, "huge", "requested resource is greater than maximum allowed allocation")
    says(project, "unknown", "no resource type tpu, only memory-mb, solver, vcores, yarn.io/gpu")
    says(project, "mixed", "no node of the YARN cluster has memory-mb=45056,vcores=1,yarn.io/gpu=1")
    for name in ("huge", "unknown", "mixed"):
        project.client.event(name, 0)

    printed = {name: facts(project, name)[0] for name in ("small", "large", "gpu", "licensed")}
    [application] = site.applications()
    containers = site.containers(application)
    granted = {name: containers[each["CONTAINER_ID"]] for name, each in printed.items()}
    assert {name: amounts(each) for name, each in granted.items()} == {
        "small": {"memory-mb": 512, "vcores": 1},
        "large": {"memory-mb": 5632, "vcores": 3},
        "gpu": {"memory-mb": 2048, "vcores": 2, "yarn.io/gpu": 3},
        "licensed": {"memory-mb": 2048, "vcores": 1, "solver": 1},
    }
    assert len({each["priority"] for each in granted.values()}) == 4
    assert [each["CUDA_VISIBLE_DEVICES"] for each in printed.values()] == ["", "", "0,1,2", ""]

    # The cluster has four GPUs and two licences. Requests that wait must hold up no other pool.
    project.client.event("gpu", 3)
    until(lambda: len(site.requests(application)) == 2)
    says(
        project, "gpu", "waits for memory-mb=2048,vcores=2,yarn.io/gpu=3 in the YARN queue default"
    )
    project.client.event("large", 2)
    project.client.event("licensed", 2)
    project.wait_for(2, "large", state="ready")
    project.wait_for(2, "licensed", state="ready")

    project.client.event("gpu", 1)
    until(lambda: site.requests(application) == [])
    assert facts(project, "gpu") == [printed["gpu"]]
    until(lambda: len(site.containers(application)) == 6)


def amounts(container):
    entries = container["allocatedResources"]["entry"]
    return {each["key"]: int(each["value"]) for each in entries if int(each["value"])}


def pack(project, greeting):
    """An environment whose Python knows that it came in the archive."""
    (programs := project.directory / "packed" / "bin").mkdir(parents=True, exist_ok=True)
    scripts = {"python": f'PACKED=1 exec {sys.executable} "$@"', "greet": f"echo {greeting}"}
    for name, line in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{line}\n")
        (programs / name).chmod(0o755)
    with tarfile.open(project.directory / "env.tar.gz", "w:gz") as archive:
        archive.add(programs, "bin")


def test_files_reach_the_nodes_and_secrets_reach_only_the_worker(site, project):
    pack(project, "first")
    with zipfile.ZipFile(project.directory / "model.zip", "w") as archive:
        archive.writestr("weights", "0.5")
    (project.directory / "app").mkdir()
    project.write("NAME = 'app'", "app/settings.py")
    code = (
        "import app.settings as s, os; print(s.NAME, os.environ['PACKED'], len(os.environ['KEY']))"
    )
    line = f'echo $(greet) $(cat model/weights) $(python3 -c "{code}"); exec python worker.py'
    shipped = {"archives": ["env.tar.gz", "model.zip"], "files": ["worker.py", "app"]}
    keys = {"python": None, "keep_application": "3s"}
    greedy = [sys.executable, "-c", "import time; data = b'x' * 2**29; time.sleep(3600)"]
    pools = {
        "p": pool(project, site, "p", shipped | keys, {"KEY": SECRET}, run=line),
        "greedy": pool(project, site, "greedy", keys | {"python": sys.executable}, run=greedy),
    }
    pools["greedy"]["profile"] = "small"
    write(project, pools, small={"memory": "128m", "memory_overhead": "128m"})
    up(project)
    project.client.event("p", 1)
    project.client.event("greedy", 1)
    [first] = facts(project, "p")
    assert f"first 0.5 app 1 {len(SECRET)}" in project.run("logs", "p")
    until(lambda: "beyond the 'PHYSICAL' memory limit" in project.log)
    project.client.event("greedy", 0)

    pack(project, "second")
    until(lambda: project.client.event("p", len(project.workers()) + 1) and is_deployed(project))

    [application] = site.applications()
    [token] = {
        variables["EBBTIDE_WORKER_TOKEN"]
        for process, variables in site.processes()
        if process.pid == first["pid"]
    }
    shown = [str(site.ask(path)) for path in ("apps", "scheduler", f"apps/{application['id']}")]
    shown += [str(site.containers(application)), project.log]
    shown += [" ".join(command_of(process.pid)) for process, _ in site.processes()]
    logs = [*site.directory.glob("*.log"), *site.directory.glob(f"*/logs/{application['id']}/*/*")]
    assert any(path.name == "launch_container.sh" for path in logs)
    shown += [path.read_text() for path in logs]
    assert not [text for text in shown for secret in (SECRET, token) if secret in text]
    credentials = f"*/local/usercache/*/*/{application['id']}/*/*_tokens"
    until(lambda: not list(site.directory.glob(credentials)))

    # The application goes after the last worker, and comes back for the next.
    project.client.event("p", 0)
    until(lambda: site.ask(f"apps/{application['id']}")["app"]["finalStatus"] == "SUCCEEDED")
    project.client.event("p", 1)
    project.wait_for(1, state="ready")


def is_deployed(project):
    project.wait_for(0, state="starting")
    return "second 0.5" in project.run("logs", "p")
