"""A probe that prepares workers for their stop, and remembers that across restarts."""

from dataclasses import replace

import pytest

from ebbtide.model.signal import StopMoment, Unrecognised
from ebbtide.scaling.stopping import PREPARE_TIMEOUT
from tests.support.virtual import Dial

pytestmark = pytest.mark.looptime


class Broker:
    """Both the probe and what it asks. It notes each worker that it has told to take no work."""

    name = source = "broker"
    interval, timeout, finishes_on_sigterm = 1.0, 5.0, True

    def __init__(self):
        self.moment, self.activity, self.is_down = StopMoment.ANY_TIME, "a task", False
        self.told, self.cleaned_up, self.clean_up_calls = set(), [], 1

    async def poll(self, workers, fleet):
        return {worker.name: self.activity for worker in workers}

    async def drain(self, workers, leaving, fleet, notes):
        if self.is_down:
            raise ConnectionError
        for uid in notes.keys() - {worker.uid for worker in workers}:
            self.clean_up_calls -= 1
            if self.clean_up_calls <= 0:
                self.cleaned_up.append(notes.pop(uid))
        for worker in workers:
            if worker.name in leaving:
                notes[worker.uid] = worker.name
                self.told.add(worker.name)
            elif worker.uid in notes:
                self.told.remove(notes.pop(worker.uid))
        return dict.fromkeys(leaving, self.moment)

    async def close(self):
        pass


class BrokerRule(Dial):
    def open_probe(self):
        return self.world.broker


@pytest.fixture
def broker(world):
    world.broker = Broker()
    return world.broker


def spec_of(world, settings="", **keys):
    spec = world.spec(f"downscale_delay: 0, {settings}", **keys)
    rule = BrokerRule(type="dial", name="broker", key="broker", target=1, world=world)
    return replace(spec, rules=(*spec.rules, rule))


async def drain_one(world, spec):
    await world.up(spec)
    await world.load(1)
    await world.load(0)


async def test_the_signal_waits_for_the_moment_that_the_probe_names(world, broker):
    broker.moment = StopMoment.NOT_YET
    await drain_one(world, spec_of(world, "finishes_on_sigterm: true"))
    for broker.moment, broker.activity in [
        (StopMoment.NOT_YET, None),
        (StopMoment.WHEN_IDLE, "a task"),
    ]:
        await world.wait(600)
        assert world.fleet.signals == []
    broker.is_down = True
    await world.wait(600)
    assert world.fleet.signals == []
    broker.is_down, broker.activity = False, None
    await world.wait(1)
    assert world.fleet.signals == [("TERM", "w1")]


async def test_a_broker_that_is_down_delays_the_signal_only_briefly(world, broker):
    broker.is_down = True
    await drain_one(world, spec_of(world))
    await world.wait(PREPARE_TIMEOUT - 1)
    assert world.fleet.signals == []
    await world.wait(2)
    assert world.fleet.signals == [("TERM", "w1")]


async def test_the_next_controller_puts_a_prepared_worker_back_to_work(world, broker):
    broker.moment = StopMoment.WHEN_IDLE
    await drain_one(world, spec_of(world))
    await world.up(spec_of(world))
    assert broker.told == {"w1"}
    await world.load(1)
    await world.wait(1)
    assert (broker.told, world.states()) == (set(), {"w1": "ready"})


async def test_the_next_controller_cleans_up_after_a_worker_that_has_gone(world, broker):
    broker.clean_up_calls = 30
    await drain_one(world, spec_of(world))
    await world.wait(5)
    assert (world.states(), broker.cleaned_up) == ({}, [])
    for _ in range(2):
        await world.up(spec_of(world))
        await world.wait(60)
        assert broker.cleaned_up == ["w1"]


async def test_an_old_versions_probe_stays_until_it_has_cleaned_up(world, broker):
    broker.clean_up_calls = 30
    await world.up(spec_of(world))
    await world.load(1)
    await world.reload(world.spec(run="other"))
    await world.wait(60)
    assert broker.cleaned_up == ["w1"]


async def test_a_removed_pool_cleans_up_before_it_goes(world, broker):
    broker.clean_up_calls = 30
    await world.up(spec_of(world))
    await world.load(1)
    await world.reload()
    await world.wait(60)
    assert broker.cleaned_up == ["w1"]


async def test_workers_that_are_left_running_go_back_to_work(world, broker):
    broker.moment = StopMoment.WHEN_IDLE
    await drain_one(world, spec_of(world))
    world.fleet.traits = replace(world.fleet.traits, externally_owned=True)
    assert broker.told == {"w1"}
    await world.reload()
    await world.wait(1)
    assert broker.told == set()


async def test_a_worker_that_the_probe_does_not_know_is_signalled_but_not_killed(world, broker):
    broker.activity = Unrecognised()
    await world.up(spec_of(world, run="stubborn"))
    world.fleet.traits = replace(world.fleet.traits, fixed_grace=True)
    await world.load(1)
    await world.load(0)
    await world.wait(3600)
    assert world.fleet.signals == [("TERM", "w1")]
    assert "is not killed, since it may have work" in await world.explain()
