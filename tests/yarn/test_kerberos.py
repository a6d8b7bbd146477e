"""A cluster that has a real KDC, TLS and access lists."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from ebbtide import NotFound
from tests.acceptance.clusters.stories import tls_flags
from tests.support.servers import program
from tests.support.waiting import until
from tests.support.yarn import YarnCluster
from tests.yarn.pools import SLOW, held, pool, says, up, write

pytestmark = SLOW


@pytest.fixture
def secure(tmp_path_factory):
    for name, package in {"krb5kdc": "krb5-kdc", "kadmin.local": "krb5-admin-server"}.items():
        program(name, package)
    cluster = YarnCluster(tmp_path_factory.mktemp("secure"), "--secure")
    with contextlib.closing(cluster), cluster.network():
        yield cluster


def test_a_worker_runs_as_the_user_of_the_keytab_and_nobody_else_reads_its_log(secure, project):
    def credentials(user):
        return {
            "KRB5_CONFIG": str(secure.directory / "krb5.conf"),
            "KRB5CCNAME": "MEMORY:",
            "KRB5_CLIENT_KTNAME": str(secure.directory / f"{user}.keytab"),
        }

    def read_as(user, url):
        command = ["curl", "-sS", "--cacert", authority, "--negotiate", "-u", ":", url]
        return subprocess.run(command, env=credentials(user), capture_output=True, text=True).stdout

    authority = str(secure.directory / "ca.pem")
    write(project, {"p": pool(project, secure, "p")})
    project.environment |= credentials("nobody")
    up(project)
    says(project, "p", "is not trusted")
    write(project, {"p": pool(project, secure, "p", {"ca_file": authority})})
    says(project, "p", "get a Kerberos ticket for HTTP/127.0.0.1")
    project.stop()

    project.environment |= credentials("alice")
    project.touch("p.busy")
    up(project, *tls_flags(project.directory, secure.host))  # The user's own certificate.
    project.client.event("p", 1)
    [worker] = held(project, "p")
    its = next(its for _, its in secure.processes() if its.get("EBBTIDE_WORKER") == worker["id"])
    assert "/usercache/alice/" in its["LOCAL_DIRS"]

    node = f"https://{its['NM_HOST']}:{its['NM_HTTP_PORT']}"
    url = f"{node}/ws/v1/node/containers/{its['CONTAINER_ID']}/logs/output"
    assert "not authorized" in read_as("bob", url)

    project.client.event("p", 0)
    held(project, "p", state="draining")
    (project.directory / "p.busy").unlink()
    until(lambda: not project.workers())
    log = Path(its["LOG_DIRS"], "output")
    assert "finished its work" in log.read_text()
    lines = project.log.rpartition("running 1 pool")[2].splitlines()
    assert not [line for line in lines if "warning" in line and "loop stalled" not in line]

    # A secure node reads logs with a native library that Maven does not have. But it looks for
    # the file only after it has accepted the caller, so this shows that the controller gets in.
    log.unlink()
    with pytest.raises(NotFound):
        project.client.logs("p", worker["id"])
    assert any("Failed to find log" in each.read_text() for each in secure.directory.glob("*.log"))
