import pytest

from tests.backends.local.harness import Host


@pytest.fixture
async def host(tmp_path):
    async with Host(tmp_path) as host:
        yield host
