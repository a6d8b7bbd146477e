import subprocess

import pytest
import redis

from ebbtide.model.clock import Clock
from ebbtide.model.signal import SignalContext
from tests.support.servers import program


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


@pytest.fixture
def certificate(tmp_path):
    """Writes NAME.crt, self-signed for 127.0.0.1, and NAME.key."""

    def make(name):
        cert, key = tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        command = [
            *(program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert),
        ]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key

    return make
