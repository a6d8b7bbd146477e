import pytest
import redis

from ebbtide.model.clock import Clock
from ebbtide.model.signal import SignalContext


@pytest.fixture
async def opened(tmp_path):
    """Opens a rule's signal, and closes it after the test."""
    signals = []

    def open_signal(rule):
        signals.append(rule.open(SignalContext(Clock(), tmp_path, None, lambda: None)))
        return signals[-1]

    yield open_signal
    for signal in signals:
        await signal.close()


@pytest.fixture
def client(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client
