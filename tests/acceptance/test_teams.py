import contextlib

import distributed
import pytest

from ebbtide import Client, EbbtideError
from ebbtide.dask import Cluster
from tests.acceptance.test_failover import SERVED
from tests.page.site import Site
from tests.support.controllers import Pair
from tests.support.servers import free_port
from tests.support.waiting import until


def test_tokens_work_through_a_follower_a_takeover_and_a_backup(postgres, tmp_path):
    file = {"teams": {"vision": {}}, "pools": {"p": SERVED | {"team": "vision"}}}
    with Pair(tmp_path, postgres.new_store()) as pair:
        pair.write(**file)
        for each in pair.members:
            each.start("--keda-listen", f"127.0.0.1:{free_port()}")
        leader, follower = pair.roles()
        url = "{}:{}".format(*follower.address)
        administrator = Client(url, follower.token, team="vision")
        kept, revoked = (Client(url, administrator.create_token(n, "submitter")) for n in "ab")
        session = kept._request("POST", "/v1/page/session")["session"]
        assert revoked.event("load", 3) == 3
        [job] = kept.submit([{"project": "wing", "task_definition": "t", "command": ["true"]}])
        administrator.revoke_token("b")

        leader.stop()
        assert kept.event("load", add=1) == 4
        assert Client(url, session).job(job)["team"] == "vision"
        with pytest.raises(EbbtideError, match="revoked"):
            revoked.pools()

        follower.run("backup", str(tmp_path / "backup.db"))
        (tmp_path / "copy").mkdir()
        with contextlib.closing(copy := Site(tmp_path / "copy")):
            copy.write("teams: {vision: {}}\npools: {}")
            copy.run("restore", str(tmp_path / "backup.db"))
            copy.up()
            assert [each["project"] for each in Client(copy.url, kept._finder.token).jobs()] == [
                "wing"
            ]
            assert copy.ask("GET", "/v1/pools", revoked._finder.token)[0] == 401


def test_revoking_a_token_cuts_its_program_off_from_a_dask_pool(project):
    def connect(name):
        token = Client(state=state, team="vision").create_token(name, "submitter")
        return Cluster.connect("etl", state=state, token=token)

    def connected():
        return set(staying.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.clients)))

    state = project.directory / ".ebbtide"
    pools = "pools: {etl: {team: vision, kind: dask, max_replicas: 0}}"
    project.write("teams: {vision: {trusted: true}}\n" + pools)
    project.up()
    with (
        distributed.Client(connect("kept")) as staying,
        distributed.Client(cluster := connect("revoked"), timeout=1) as leaving,
    ):
        assert {staying.id, leaving.id} <= connected()
        project.client.revoke_token("revoked")
        until(lambda: leaving.id not in connected())
        with pytest.raises(OSError):
            distributed.Client(cluster.scheduler_address, security=cluster.security, timeout=1)
        assert staying.id in connected()
