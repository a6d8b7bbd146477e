import pytest

from ebbtide.store.database import Database
from ebbtide.store.state import Store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
async def store(path):
    store = Store(await Database.open(path))
    yield store
    await store.database.close()
