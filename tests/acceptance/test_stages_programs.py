"""A profile changes where work runs and nothing else. Set DASK_SEEDS to try more programs."""

import asyncio
import contextlib
import os
import random
from collections import defaultdict
from functools import partial

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ebbtide.dask import with_resources
from tests.support.programs import FAMILIES, Program, assert_same, write_tables
from tests.support.project import Project
from tests.support.stages import GPU, WIDE, Etl, where
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("stages-programs")
SEEDS = int(os.environ.get("DASK_SEEDS", "5"))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    write_tables(directory := tmp_path_factory.mktemp("tables"))
    return directory


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("programs"))
    with contextlib.closing(project), contextlib.closing(Etl(project)) as etl:
        etl.write(max_replicas_per_group=2, downscale_delay="10m")
        project.up()
        yield etl.connect()
        assert "Error transitioning" not in etl.scheduler_log()


def note_place(directory, step):
    (directory / f"{step}.{where()}").touch()


def take_places(directory):
    places = defaultdict(set)
    for path in directory.iterdir():
        places[int(path.stem)].add(path.suffix[1:])
        path.unlink()
    return places


def is_at_rest(dask_scheduler):
    return not dask_scheduler.tasks


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_moves_only_its_marked_work(client, tables, tmp_path, family, seed):
    program = Program(family, seed, tables, partial(note_place, tmp_path), ["tasks", "p2p"])
    expected = program.compute()
    until(lambda: client.run_on_scheduler(is_at_rest))
    ran = take_places(tmp_path)
    assert_same(program.compute(GPU), expected)
    places = take_places(tmp_path)
    wanted = {
        step: {"gpu" if is_marked else "default"}
        for step, is_marked in program.expected_places().items()
        if step in ran
    }
    assert {step: places[step] for step in wanted} == wanted, program


def test_a_profile_on_a_column_keeps_values_on_their_rows(client, tables):
    orders = dd.read_parquet(tables).set_index("key")
    doubled = with_resources(orders.value.map_partitions(lambda value: value * 2), GPU)
    result = orders.assign(doubled=doubled).compute()
    assert list(result.doubled) == list(result.value * 2)


def test_a_task_can_read_one_shuffle_and_feed_the_next(client):
    client.gather(client.map(with_resources(where, GPU), range(2)))
    frame = dd.from_dict({"a": range(40), "b": range(40, 0, -1)}, npartitions=8)
    twice = frame.shuffle("a", shuffle_method="p2p").shuffle("b", shuffle_method="p2p")
    # Dask fuses the two only when it turns the dataframe into an array.
    assert sorted(twice.values.compute()[:, 0]) == list(range(40))


def draw(part):
    return part + random.random()


DRAWN = {
    "dataframe": lambda: dd.from_dict({"n": [0.0] * 4}, npartitions=2).n.map_partitions(draw),
    "array": lambda: da.zeros(4, chunks=2).map_blocks(draw),
    "bag": lambda: db.from_sequence([0] * 4, npartitions=2).map(draw),
    "delayed": lambda: dask.delayed(draw)(0),
}


@pytest.mark.parametrize("scope", ["stage", "step"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_runs_once_however_it_is_shared(client, family, scope):
    drawn = DRAWN[family]()
    copies = [with_resources(drawn, profile, scope=scope) for profile in (GPU, WIDE)]
    plain, *others = dask.compute(drawn, *copies)
    for other in others:
        assert_same(other, plain)


def test_a_marked_function_keeps_its_signature(client):
    def number(part, partition_info=None):
        return part.assign(n=partition_info["number"])

    async def later():
        await asyncio.sleep(0)
        return 7

    frame = dd.from_pandas(pd.DataFrame({"n": [9, 9]}), npartitions=2)
    numbered = frame.map_partitions(with_resources(number, GPU), meta=frame._meta)
    assert list(numbered.compute().n) == [0, 1]
    assert client.submit(with_resources(later, GPU)).result() == 7


def test_an_earlier_step_keeps_its_annotations(client, tmp_path):
    def fail_once(block):
        if not (tried := tmp_path / "tried").exists():
            tried.touch()
            raise OSError
        return block

    with dask.annotate(retries=1):
        flaky = da.ones(2).map_blocks(fail_once, meta=np.ones(0))
    assert list(with_resources(flaky + 1, GPU).compute(optimize_graph=False)) == [2, 2]
