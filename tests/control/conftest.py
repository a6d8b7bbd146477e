import logging

import pytest

from tests.support.virtual import World


@pytest.fixture
async def world(caplog):
    world = World()
    yield world
    await world.down()
    bugs = [record for record in caplog.get_records("call") if record.exc_info]
    assert not bugs, logging.Formatter().format(bugs[0])
