"""Others' requests to remove a worker, as a guarded fleet reports them."""

import math

import pytest

from ebbtide.model.backend import StopTerms
from ebbtide.model.worker import DrainCause
from ebbtide.scaling.stopping import stop_terms
from tests.control.test_losses import counted, start
from tests.scaling.builders import settings

pytestmark = pytest.mark.looptime


def causes(world):
    return {worker.id: worker.drain_cause for worker in world.status().workers}


@pytest.mark.parametrize("cause", [DrainCause.REQUESTED, DrainCause.ROLLOUT])
async def test_a_removal_waits_for_the_hold_and_no_demand_takes_it_back(world, cause):
    await start(world)
    await world.hold("w1")
    await world.load(0)
    world.fleet.update("w1", removal=cause)
    await world.wait(0)
    world.fleet.update("w1", removal=None)
    await world.load(1)
    await world.wait(3600)
    assert (causes(world), world.fleet.signals) == ({"w1": cause, "w2": None}, [])
    await world.drop("w1")
    await world.wait(5)
    assert (causes(world), await counted(world)) == ({"w2": None}, {})


async def test_a_rollout_outranks_a_request_and_the_drain_timeout_runs_from_the_first(world):
    await start(world, "drain_timeout: 1m")
    await world.hold("w1")
    for cause in (DrainCause.REQUESTED, DrainCause.ROLLOUT, DrainCause.REQUESTED):
        world.fleet.update("w1", removal=cause)
        await world.wait(19)
    assert causes(world)["w1"] == DrainCause.ROLLOUT
    await world.wait(4)
    assert await counted(world) == {"drain_timeout": 1}


async def test_a_release_stops_a_held_worker_only_once_somebody_wants_it_gone(world):
    await start(world)
    await world.hold("w1")
    world.fleet.update("w1", is_released=True)
    await world.load(0)
    await world.wait(60)
    assert world.fleet.signals == []
    world.fleet.update("w1", removal=DrainCause.REQUESTED)
    await world.wait(0)
    assert await counted(world) == {"forced": 1}


@pytest.mark.parametrize(("has_declared", "expected"), [(True, {}), (False, {"killed": 1})])
async def test_the_kubelets_sigkill_is_no_loss_if_the_worker_is_known_to_be_idle(
    world, has_declared, expected
):
    await start(world, run="stubborn")
    if has_declared:
        await world.hold("w1")
        await world.drop("w1")
    await world.load(0)
    await world.wait(30)
    world.fleet.end("w1", 137)
    await world.wait(0)
    assert await counted(world) == expected


@pytest.mark.parametrize(
    ("keys", "finishes", "terms"),
    [
        ({}, False, StopTerms()),
        ({"stop_timeout": 9}, False, StopTerms(9)),
        ({}, True, StopTerms(math.inf, finishes_work=True)),
        ({"drain_timeout": 60, "stop_timeout": 9}, True, StopTerms(49, finishes_work=True)),
        ({"drain_timeout": 20, "stop_timeout": 9}, True, StopTerms(9)),
    ],
)
def test_the_terms_of_a_stop_20_seconds_into_a_drain(keys, finishes, terms):
    assert stop_terms(settings(**keys), finishes=finishes, drained_for=20) == terms
