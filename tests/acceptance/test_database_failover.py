"""Real controllers, while their PostgreSQL primary changes places with its standby."""

import contextlib

import pytest

from ebbtide import EbbtideError
from tests.support.controllers import Pair
from tests.support.servers import Postgres
from tests.support.waiting import until

RULE = {"type": "event", "name": "load", "target": 1}
POOL = {"backend": "keda", "keda": {"apply": False}, "max_replicas": 9, "rules": [RULE]}


@pytest.mark.parametrize("count", [1, 2])
def test_controllers_are_unready_on_the_old_primary_and_then_find_the_new(tmp_path, count):
    with Postgres() as old, Postgres(old) as new, Pair(tmp_path, old.new_store()) as pair:
        pair.write(pools={"p": POOL})
        members = pair.members[:count]
        for each in members:
            each.start("--keda-listen", "127.0.0.1:0")
        if count == 2:
            pair.roles()
        client = members[0].client
        client.event("load", 3)

        def readiness():
            return {each.get("/readyz")[0] for each in members}

        old.switch_over(new)
        with pytest.raises(EbbtideError):  # The address still leads to the old primary.
            client.event("load", add=50)
        until(lambda: readiness() == {503})
        assert {each.get("/healthz")[0] for each in members} == {200}
        members[0].run("backup", tmp_path / "from-a-standby.db")

        def stored():
            with contextlib.suppress(EbbtideError):
                return client.event("load", add=0)

        for each in members:
            each.line.targets = [("127.0.0.1", new.port)]
        assert until(stored) == 3
        until(lambda: readiness() == {200})
