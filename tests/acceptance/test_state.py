"""No secret can be reached through the project's folder or the controller's log."""

import contextlib
import re
import signal
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support.estate import HOLDER, job
from tests.support.project import EBBTIDE, Project
from tests.support.servers import free_port, listens
from tests.support.terminal import Terminal
from tests.support.waiting import until


def test_a_service_that_serves_its_directory_serves_no_secret(project):
    port = free_port()
    project.write(f"""
        pools:
          api:
            kind: service
            run: {sys.executable} -m http.server $PORT --bind $HOST
            listen: 127.0.0.1:{port}
            max_replicas: 1
          solvers: {{kind: jobs, max_replicas: 1}}
    """)
    project.up()
    [id] = project.client.submit([job("ebbtide pause api", env={"PASSWORD": "hunter2-job"})])
    assert project.client.wait([id]) == {id: "failed"}
    assert "there is no token" in project.client.output(id)

    until(lambda: listens(port))
    with pytest.raises(HTTPError, match="404"):
        urlopen(f"http://127.0.0.1:{port}/.ebbtide/token", timeout=60)
    assert project.run("token") == f"{project.token}\n"
    files = [each for each in project.directory.rglob("*") if each.is_file()]
    everything = b"".join(each.read_bytes() for each in files).decode(errors="replace")
    assert not re.search(f"{project.token}|hunter2-job|ebbtide_c_", everything)
    assert [each.name for each in files if each.suffix == ".log"] == ["up.log"]


def test_a_terminal_gets_a_link_that_signs_in(project):
    project.write("pools: {}")
    assert "has no token" in project.run("token", code=1)
    with contextlib.closing(
        Terminal(project, EBBTIDE, "up", "--plain", "--listen=127.0.0.1:0")
    ) as terminal:
        terminal.shows("signs in once")
        port, code = re.search(r":(\d+)/#code=(\S+)", terminal.screen).groups()
        url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {code}"}
        with urlopen(Request(f"{url}/v1/page/session", b"", headers), timeout=60) as reply:
            assert reply.status == 200


def test_a_renamed_folder_keeps_its_held_worker(tmp_path):
    (before := tmp_path / "before").mkdir()
    with (
        contextlib.closing(Project(before)) as first,
        contextlib.closing(Project(tmp_path / "after")) as second,
    ):
        first.pool(first.script(HOLDER), "min_replicas: 1")
        first.up()
        [worker] = first.wait_for(1, holds=["task"])
        before.rename(second.directory)
        assert second.workers()[0]["pid"] == worker["pid"]
        first.stop(signal.SIGKILL)
        second.up()
        second.wait_for(1, pid=worker["pid"], holds=["task"])
        second.touch("open")
        second.wait_for(0, pid=worker["pid"], holds=["task"])
        assert (second.directory / "finished").exists()
