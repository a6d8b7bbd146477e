import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import RedisServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_outer_controller(monkeypatch):
    for name in list(os.environ):
        if name.startswith("EBBTIDE_"):
            monkeypatch.delenv(name)


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server
