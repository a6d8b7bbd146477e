"""A profile leaves a dataframe's result as it is. Without a pool, more programs can be tried."""

from functools import partial

import dask
import dask.dataframe as dd
import pytest

from ebbtide.dask import with_resources
from tests.support.programs import Program, assert_same, write_tables
from tests.support.stages import GPU


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    write_tables(directory := tmp_path_factory.mktemp("tables"))
    with dask.config.set(scheduler="sync"):
        yield directory


@pytest.mark.parametrize("seed", range(30))
def test_a_random_query_has_the_same_result(tables, seed):
    program = Program("dataframe", seed, tables, report=int)
    assert_same(program.compute(GPU), program.compute())


@pytest.mark.parametrize("scope", ["stage", "step"])
def test_a_dataframe_with_a_profile_can_be_optimised_and_converted(tables, scope):
    def results(mark):
        frame = dd.read_parquet(tables).shuffle("key", shuffle_method="tasks").fillna(0)
        step = frame.map_partitions(lambda part, n: part + n, dask.delayed(1), meta=frame._meta)
        marked = mark(step)
        yield from (marked.persist().compute(), mark(step.optimize()).compute(), len(marked))
        yield from (marked.partitions[1].compute(), marked.tail(), marked.to_delayed()[0].compute())
        yield mark(step.index).compute()

    mark = partial(with_resources, profile=GPU, scope=scope)
    for actual, expected in zip(results(mark), results(lambda step: step), strict=True):
        assert_same(actual, expected)


def test_a_step_can_follow_a_profile_on_a_shuffle():
    rows = dd.from_dict({"n": range(8)}, npartitions=2).shuffle("n", shuffle_method="tasks")
    step = with_resources(rows, "gpu").map_partitions(abs, meta=rows._meta)
    assert sorted(step.compute(scheduler="sync").n) == list(range(8))
