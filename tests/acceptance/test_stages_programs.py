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


def test_a_function_keeps_its_profile_after_a_p2p_rechunk(client):
    def is_on_gpu(block):
        return np.full(block.shape, where() == "gpu")

    array = da.zeros((4, 4), chunks=(2, 4)).rechunk((4, 2), method="p2p")
    array = array.map_blocks(with_resources(is_on_gpu, GPU), meta=np.ones((0, 0), bool))
    assert array.compute().all()
    # This fuses in the program, and not in the scheduler.
    assert array.to_delayed()[0, 0].compute().all()


def keep_on_gpu(values):
    assert where() == "gpu"
    return values % 5 > 0


def expect(place, part):
    assert where() == place
    return part


@pytest.mark.parametrize("marked", ["sort", "mask", "filter"])
def test_a_filter_that_dask_moves_before_a_sort_keeps_its_profile(client, tables, marked):
    def mark(step, work):
        return with_resources(work, GPU) if step == marked else work

    rows = dd.read_parquet(tables)
    rows = with_resources(rows.map_partitions(partial(expect, "wide"), meta=rows._meta), WIDE)
    rows = mark("sort", rows.sort_values("key"))
    mask = mark("mask", rows.value.map_partitions(keep_on_gpu, meta=("value", bool)))
    rows = mark("filter", rows[mask]).map_partitions(partial(expect, "gpu"), meta=rows._meta)
    assert len(rows.compute()) == sum(pd.read_parquet(tables).value % 5 > 0)


REWRITTEN = {
    "one partition": lambda rows: rows.partitions[1],
    "head": lambda rows: rows.head(50, npartitions=-1, compute=False),
    "by size": lambda rows: rows.repartition(partition_size="2kB"),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_a_step_that_dask_rewrites_keeps_its_profile(client, tables, name):
    rows = dd.read_parquet(tables)
    step = rows.map_partitions(partial(expect, "gpu"), meta=rows._meta)
    result = REWRITTEN[name](with_resources(step + 1, GPU)).compute()
    assert_same(result, REWRITTEN[name](rows + 1).compute())


def test_the_sample_for_a_sort_is_taken_under_the_profile(client, tables):
    rows = dd.read_parquet(tables)
    rows = rows.assign(kept=rows.value.map_partitions(keep_on_gpu, meta=("value", bool)))
    assert with_resources(rows, GPU).sort_values("kept").compute().kept.is_monotonic_increasing


def test_each_copy_of_a_shared_dataframe_has_its_own_stage(client):
    def place(part):
        return part.map(where)

    shared = dd.from_dict({"n": [1, 2]}, npartitions=2).n + 1
    copies = [shared, with_resources(shared, GPU), with_resources(shared, WIDE)]
    steps = [(copy + n).map_partitions(place, meta=("n", str)) for n, copy in enumerate(copies)]
    assert [set(each) for each in dask.compute(*steps)] == [{"default"}, {"gpu"}, {"wide"}]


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
