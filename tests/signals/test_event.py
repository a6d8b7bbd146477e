from types import SimpleNamespace

import pytest

from ebbtide.model.reading import Value
from ebbtide.model.signal import Event, SignalContext
from ebbtide.signals.event import EventRule
from tests.config.files import errors, pool_with


class Events(dict):
    latest = dict.get

    def __init__(self):
        self.listening = {}

    def listen(self, name, ttl, changed):
        self.listening[name] = ttl
        return lambda: self.listening.pop(name)


def rule(**keys):
    return EventRule(**{"type": "event", "name": "uploads", "target": 1, **keys})


def open_at(now, events, **keys):
    return rule(**keys).open(SignalContext(SimpleNamespace(wall=lambda: now), None, events, print))


async def test_an_event_reads_zero_until_it_is_pushed_and_then_stays():
    signal = open_at(10**9, events := Events())
    assert await signal.read() == Value(0)
    events["uploads"] = Event(12, at=0)
    assert await signal.read() == Value(12)


async def test_an_event_says_when_it_will_expire_and_then_reads_zero():
    events = Events()
    events["uploads"] = Event(12, at=100)
    reading = await open_at(110, events, ttl=30).read()
    assert (reading.value, reading.valid_for) == (12, 20)
    assert await open_at(130, events, ttl=30).read() == Value(0)


async def test_the_name_is_known_while_the_signal_is_open():
    signal = open_at(0, events := Events(), ttl=5)
    assert events.listening == {"uploads": 5}
    await signal.close()
    assert events.listening == {}


def test_rules_share_an_event_by_name_and_never_poll_it():
    assert rule().source() == rule(target=9, fallback=1).source()
    assert len({rule().source(), rule(name="other").source(), rule(ttl=5).source()}) == 3
    assert rule().poll_interval() is None


@pytest.mark.parametrize("key", ["token", "signing_secret", "add", "value"])
def test_a_tenant_is_refused_the_keys_that_would_do_nothing(key):
    tenant = f"{{max_vreplicas: 1, rules: [{{type: event, target: 1, {key}: {'x' * 16}}}]}}"
    [error] = errors(pool_with("kind: shards", "capacity: 1", f"tenants: {{a: {tenant}}}"))
    assert f"'{key}' works only in a pool's own rules" in error
