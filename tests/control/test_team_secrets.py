"""What becomes `***` must not tell a team which of its guesses is another's secret."""

import json

import pytest

from ebbtide.model.team import qualified
from tests.control import test_budget

pytestmark = pytest.mark.looptime


async def test_only_a_pools_own_secrets_are_hidden_in_what_a_teams_worker_prints(world):
    own = {"env": {"PASSWORD": "visions-own"}}
    pools = test_budget.file(6, train={"team": "vision", **own}, plain=own)
    await world.run_file(json.dumps({**json.loads(pools), "teams": {"vision": {}}}))
    world.controller.context.redact.add(["visions-own", "anothers"])
    for team, pool, shown in (("vision", "train", "*** anothers"), (None, "plain", "*** ***")):
        await world.controller.events.push(qualified(team, pool), 1)
        await world.wait(0)
        fleet = world.fleets[pool, "default"]
        fleet.end(next(iter(fleet.instances)), 1, "visions-own anothers")
        await world.wait(0)
        assert world.status(pool).ended[0].output == shown
