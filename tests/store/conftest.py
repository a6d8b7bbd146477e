import pytest

from ebbtide.store.database import Database
from ebbtide.store.state import Store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def location(store_url, path):
    return store_url or path


@pytest.fixture
async def store(location):
    store = Store(await Database.open(location))
    yield store
    await store.database.close()
