"""Random Dask programs, each of which can be built with a profile at any one step."""

import operator
import random
from functools import partial

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd

from ebbtide.dask import with_resources

ROWS = 120
FAMILIES = ["dataframe", "array", "bag", "delayed"]


def table(part):
    """`id` is unique, and the other columns have ties."""
    dice, size = np.random.default_rng(part), ROWS // 4
    columns = {
        "id": (np.arange(size) + part * size) * 37 % ROWS,
        "key": dice.integers(12, size=size),
        "value": dice.integers(1000, size=size),
        "pad": dice.random(size),
    }
    return pd.DataFrame(columns)


def write_tables(directory):
    for part in range(4):
        table(part).to_parquet(directory / f"{part}.parquet", index=False)


class Program:
    """Owns the random choices of one program. Building it again makes the same ones.

    Each step gets the last result, a function `mark` to apply to what it adds, and a function
    `work` that stands for the user's code and reports where it runs.
    """

    def __init__(self, family, seed, directory, report, shuffles=("tasks",)):
        self.family, self.seed, self.directory, self.report = family, seed, directory, report
        dice = random.Random(f"{family}-{seed}")
        sources, steps, ends = _PARTS[family]
        self.steps = [dice.choice(list(sources)), *dice.choices(list(steps), k=dice.randint(2, 5))]
        self.end = dice.choice(list(ends))
        self.marked = dice.randrange(len(self.steps))
        self.scope = dice.choice(["stage", "step"])
        self.shuffle = dice.choice(shuffles)

    def __repr__(self):
        steps = [f"[{s}]" if n == self.marked else s for n, s in enumerate(self.steps)]
        return f"{self.family} {self.seed}, {self.scope}, {self.shuffle}: {[*steps, self.end]}"

    def compute(self, profile=None):
        with dask.config.set({"dataframe.shuffle.method": self.shuffle}):
            [result] = dask.compute(self.build(profile))
        return result

    def build(self, profile=None):
        sources, steps, ends = _PARTS[self.family]
        mark = partial(with_resources, profile=profile, scope=self.scope)
        last = self
        with dask.config.set({"dataframe.shuffle.method": self.shuffle}):
            for number, name in enumerate(self.steps):
                step = steps[name] if number else sources[name]
                is_marked = profile and number == self.marked
                work = partial(_work, self.report, number)
                last = step(last, mark if is_marked else _unmarked, work, self.shuffle)
            return ends[self.end](last)

    def expected_places(self):
        """By step, whether its code must run under the profile. Open cases are left out."""
        places = {}
        for number, name in enumerate(self.steps):
            low, high = sorted((number, self.marked))
            between = self.steps[low + 1 : high + 1]
            if number == self.marked:
                if name in _MARKED_CODE:
                    places[number] = True
            elif self.scope == "step":
                places[number] = False
            elif all(each == "map" for each in between) and name == "map":
                if self.steps[self.marked] == "map":
                    places[number] = True
            elif "regroup" in self.steps[low + 1 : high]:
                places[number] = False
        return places


def _unmarked(collection):
    return collection


def _work(report, number, value):
    report(number)
    return value


def _apply(work, function, value):
    return function(work(value))


def _on_rows(work, function, rows):
    return rows.map_partitions(partial(_apply, work, function), meta=function(rows._meta))


def _on_blocks(work, array):
    return array.map_blocks(partial(_apply, work, _scramble), meta=array._meta)


def _scramble(value):
    return (value * 7 + 1) % 1000


def _scramble_frame(frame):
    return frame.assign(value=_scramble(frame.value))


def _is_kept(value):
    return value % 5 > 0


def _scramble_lazily(work, items):
    return (_scramble(work(item)) for item in items)


def _lookup():
    return dd.from_pandas(pd.DataFrame({"key": range(12), "extra": range(12)}), npartitions=3)


def _joined(frame):
    return frame.assign(value=frame.value + frame.extra).drop(columns="extra")


def _indexed(x, column, **options):
    return x.assign(index=x[column]).set_index("index", **options)


def _whole_table():
    return pd.concat(map(table, range(4)), ignore_index=True)


_FRAME_SOURCES = {
    "parquet": lambda p, m, w, s: m(dd.read_parquet(p.directory)),
    "pandas": lambda p, m, w, s: m(dd.from_pandas(_whole_table(), npartitions=4)),
    "load": lambda p, m, w, s: m(
        dd.from_map(partial(_apply, w, table), range(4), meta=table(0)[:0])
    ),
}
_FRAME_STEPS = {
    "map": lambda x, m, w, s: m(_on_rows(w, _scramble_frame, x)),
    "column": lambda x, m, w, s: x.assign(value=m(_on_rows(w, _scramble, x.value))),
    "columns": lambda x, m, w, s: x.assign(
        value=m(_on_rows(w, _scramble_frame, x[["value"]])).value
    ),
    "mask": lambda x, m, w, s: x[m(_on_rows(w, _is_kept, x.value))],
    "plain mask": lambda x, m, w, s: x[m(x.value > 100)],
    "filter": lambda x, m, w, s: m(x[x.key != 3]),
    "arithmetic": lambda x, m, w, s: x.assign(value=m(x.value + x.key)),
    "assign": lambda x, m, w, s: m(x.assign(value=x.value + 1)),
    "select": lambda x, m, w, s: m(x[["id", "key", "value"]]),
    "fill": lambda x, m, w, s: m(x.fillna(0)),
    "cumulative": lambda x, m, w, s: x.assign(value=m(x.value.cumsum()) % 1000),
    "scalar": lambda x, m, w, s: x.assign(value=m(x.value.max()) - x.value),
    "regroup": lambda x, m, w, s: m(x.shuffle("key", npartitions=3)),
    "sort": lambda x, m, w, s: m(x.sort_values("id")),
    "index": lambda x, m, w, s: m(_indexed(x, "id")),
    "tied index": lambda x, m, w, s: m(_indexed(x, "key")),
    "tied sort": lambda x, m, w, s: m(x.sort_values("key")),
    "join": lambda x, m, w, s: _joined(m(x.merge(_lookup(), on="key", broadcast=False))),
    "joined side": lambda x, m, w, s: _joined(x.merge(m(_lookup()), on="key")),
    "repartition": lambda x, m, w, s: m(x.repartition(npartitions=2)),
    "renumber": lambda x, m, w, s: m(x.reset_index(drop=True)),
}
_FRAME_ENDS = {
    "all": lambda x: x,
    "column": lambda x: x.value,
    "filter": lambda x: x[x.value > 300][["id", "value"]],
    "groups": lambda x: x.groupby("key").value.sum(),
    "first": lambda x: x.groupby("key").value.first(),
    "cumulative": lambda x: x.value.cumsum(),
    "head": lambda x: x.head(3, compute=False),
    "partition": lambda x: x.partitions[0],
    "sum": lambda x: x.value.sum(),
    "array": lambda x: x.value.values,
}

_ARRAY_SOURCES = {
    "numpy": lambda p, m, w, s: m(da.from_array(np.arange(36).reshape(6, 6), chunks=(2, 6))),
    "random": lambda p, m, w, s: m(da.random.RandomState(1).randint(99, size=(6, 6), chunks=3)),
}
_ARRAY_STEPS = {
    "map": lambda x, m, w, s: m(_on_blocks(w, x)),
    "branch": lambda x, m, w, s: x - m(_on_blocks(w, x)),
    "arithmetic": lambda x, m, w, s: m(x + 1),
    "transpose": lambda x, m, w, s: m(x.T),
    "reverse": lambda x, m, w, s: m(x[::-1]),
    "mask": lambda x, m, w, s: da.where(m(x % 2 == 0), x, -x),
    "cumulative": lambda x, m, w, s: m(x.cumsum(axis=0)),
    "centre": lambda x, m, w, s: x - m(x.max(axis=0)),
    "product": lambda x, m, w, s: m(x @ x.T) % 1000,
    "regroup": lambda x, m, w, s: m(x.rechunk((6, 2) if x.chunksize[1] == 6 else (2, 6), method=s)),
}
_ARRAY_ENDS = {"all": lambda x: x, "sum": lambda x: x.sum(axis=1), "part": lambda x: x[1:, :4]}

_BAG_SOURCES = {"range": lambda p, m, w, s: m(db.range(24, npartitions=3))}
_BAG_STEPS = {
    "map": lambda x, m, w, s: m(x.map(partial(_apply, w, _scramble))),
    "lazy": lambda x, m, w, s: m(x.map_partitions(partial(_scramble_lazily, w))),
    "filter": lambda x, m, w, s: m(x.filter(_is_kept)),
    "branch": lambda x, m, w, s: db.map(
        operator.add, (y := x.map(abs)), m(y.map(partial(_apply, w, _scramble)))
    ),
    "total": lambda x, m, w, s: (y := x.map(abs)).map(operator.add, m(y.sum())),
    "cumulative": lambda x, m, w, s: m(x.accumulate(operator.add, 0)),
    "regroup": lambda x, m, w, s: m(
        x.groupby(lambda n: n % 5, shuffle="tasks").map(operator.itemgetter(1)).flatten()
    ),
}
_BAG_ENDS = {
    "all": lambda x: x.map(int),  # Dask cannot gather generators from several workers.
    "sum": lambda x: x.sum(),
    "counts": lambda x: x.frequencies(),
}

_DELAYED_SOURCES = {"load": lambda p, m, w, s: m(dask.delayed(w)(5))}
_DELAYED_STEPS = {
    "map": lambda x, m, w, s: m(dask.delayed(_apply)(w, _scramble, x)),
    "branch": lambda x, m, w, s: x - m(dask.delayed(w)(x)) * 2,
    "attribute": lambda x, m, w, s: m(x.real),
    "pair": lambda x, m, w, s: operator.add(*m(dask.delayed(divmod, nout=2)(x, 7))),
    "regroup": lambda x, m, w, s: m(dask.delayed(max)(x + 1, x * 2)),
}

_PARTS = {
    "dataframe": (_FRAME_SOURCES, _FRAME_STEPS, _FRAME_ENDS),
    "array": (_ARRAY_SOURCES, _ARRAY_STEPS, _ARRAY_ENDS),
    "bag": (_BAG_SOURCES, _BAG_STEPS, _BAG_ENDS),
    "delayed": (_DELAYED_SOURCES, _DELAYED_STEPS, {"all": lambda x: x}),
}
_MARKED_CODE = {"map", "load", "column", "columns", "mask", "branch", "lazy"}
"""The steps whose profile is given to the user's code."""


def assert_same(actual, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
