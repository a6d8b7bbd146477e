"""Pools from a second source, beside the file."""

import contextlib
from pathlib import Path

import pytest

from ebbtide import app, config
from ebbtide.control import status
from ebbtide.model.errors import BadInput
from ebbtide.model.source import Listing


def pools(*names, maximum=0):
    text = ", ".join(f"{name}: {{run: x, max_replicas: {maximum}}}" for name in names)
    return config.parse(f"pools: {{{text}}}", Path("ebbtide.yaml")).pools


class Source:
    def __init__(self, listing):
        self._listing = listing

    def listing(self):
        return self._listing

    @contextlib.asynccontextmanager
    async def watching(self, changed):
        self._changed = changed
        yield

    async def set(self, listing):
        self._listing = listing
        await self._changed()


@pytest.mark.slow
async def test_a_second_source_adds_pools_and_cannot_take_over_the_files(tmp_path):
    (file := tmp_path / "ebbtide.yaml").write_text("pools: {a: {run: x, max_replicas: 0}}")
    source = Source(Listing(pools("b")))
    options = app.Options(file, tmp_path / "state", listen="127.0.0.1:0", sources=[source])
    async with app.running(options) as system:
        controller = system.controller
        assert list(controller.pools) == ["a", "b"]
        await source.set(Listing(pools("a", "b", "c", maximum=5)))
        maximums = {name: pool.bounds().maximum for name, pool in controller.pools.items()}
        assert maximums == {"a": 0, "b": 5, "c": 5}
        [problem] = status.controller_problems(controller)
        assert problem.startswith("Pool a keeps its last good settings: a second source")


@pytest.mark.looptime
@pytest.mark.parametrize("change", ["reload", "up"])
@pytest.mark.parametrize("doubt", [{"is_complete": False}, {"errors": {"p": BadInput("a typo")}}])
async def test_a_pool_that_its_source_cannot_vouch_for_runs_on(world, change, doubt):
    await world.up(world.spec("min_replicas: 1"))
    await getattr(world, change)(**doubt)
    await world.wait(600)
    assert world.states() == {"w1": "ready"}
    problems = ["Pool p keeps its last good settings: a typo"] * ("errors" in doubt)
    assert status.controller_problems(world.controller) == problems
    await world.reload()
    assert (world.controller.pools, status.controller_problems(world.controller)) == ({}, [])
