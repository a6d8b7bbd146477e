"""Dask plans a dataframe query in the same way with a profile and without. No pool is needed.

These use the task shuffle, whose order of rows is the same in every run.
"""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ebbtide.dask import with_resources
from ebbtide.kinds.dask.frames import _Fence, _inputs_first, _rebuilt
from tests.support.programs import Program, assert_same, write_tables

SEEDS = int(os.environ.get("DASK_SEEDS", "30"))


@pytest.fixture(autouse=True)
def no_pool():
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):
        yield


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    write_tables(directory := tmp_path_factory.mktemp("tables"))
    return directory


def plan_without_markers(collection):
    plan, bare = collection.optimize(fuse=False).expr, {}
    for node in _inputs_first(plan):
        new = _rebuilt(node, lambda each: bare[each._name])
        bare[node._name] = new.frame if isinstance(node, _Fence) else new
    return bare[plan._name]._name


def ignore(step):
    pass


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_query_has_the_same_plan_and_result(tables, seed):
    program = Program("dataframe", seed, tables, ignore)
    if program.end != "array":
        plans = [plan_without_markers(program.build(profile)) for profile in (None, "gpu")]
        assert plans[0] == plans[1], program
    try:
        expected = program.compute()
    except AttributeError as error:
        if "has no attribute 'head'" not in str(error):
            raise
        pytest.skip("Dask itself fails to take the head of a column that is computed from a scalar")
    assert_same(program.compute("gpu"), expected)


KEYS = np.random.default_rng(0).integers(300, size=2000)


def rows():
    return dd.from_pandas(pd.DataFrame({"key": KEYS, "n": range(len(KEYS))}), npartitions=5)


def unchanged(part):
    return part


INPUTS = {
    "dataframe": lambda mark: mark(rows()),
    "function": lambda mark: rows().map_partitions(mark(unchanged)),
    "persisted": lambda mark: mark(rows()).persist(),
    "delayed": lambda mark: dd.from_delayed([mark(part) for part in rows().to_delayed()]),
    "array": lambda mark: dd.from_dask_array(mark(da.from_array(KEYS[:, None], 400)), ["key"]),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_sort_chooses_the_same_partitions(name):
    plain, marked = INPUTS[name](unchanged), INPUTS[name](lambda work: with_resources(work, "gpu"))
    assert marked.set_index("key").divisions == plain.set_index("key").divisions
    assert_same(marked.sort_values("key").compute(), plain.sort_values("key").compute())


def test_a_filter_with_a_function_goes_before_a_sort_that_has_a_profile():
    plain, marked = (
        each[each.n.map_partitions(lambda n: n % 3 > 0, meta=("n", bool))]
        for each in (rows().sort_values("key"), with_resources(rows().sort_values("key"), "gpu"))
    )
    assert_same(marked.n.cumsum().compute(), plain.n.cumsum().compute())
