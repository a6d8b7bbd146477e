"""Asking the plugins, and turning their answers into one price for each worker.

A price is one integer that holds, from its high bits to its low ones, the weighted cost, the
worker's rank, and its index. So prices are unique, compare quickly, and name their worker.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.settings import FrozenDict
from ebbtide.placement.criteria import Criteria
from ebbtide.placement.interface import TenantClass
from ebbtide.placement.table import Ints, Mask, WorkerTable

Selector = tuple[tuple[str, str], ...]

_INDEX_BITS = 20
_RESOLUTION = 10_000
INDEX = (1 << _INDEX_BITS) - 1
"""`price & INDEX` is the worker."""
WEIGHT = _RESOLUTION << 2 * _INDEX_BITS
"""What a weight of 1 adds to a price."""


def eligible(criteria: Criteria, workers: WorkerTable, selector: Selector) -> Mask:
    mask = np.ones(len(workers), np.bool_)
    for key, value in selector:
        mask &= workers.label(key) == value
    for name, plugin in criteria.predicates:
        if (answer := _ask(name, plugin.mask, workers, selector)) is not None:
            mask &= answer != 0
    return mask


def prices(
    criteria: Criteria, workers: WorkerTable, selector: Selector, rows: Ints, indexes: Ints
) -> Ints:
    """The price of each of the given rows. Ties go to the row that is given first."""
    total = np.zeros(len(rows))
    for name, plugin, weight in criteria.priorities if len(rows) else ():
        if (answer := _ask(name, plugin.cost, workers, selector)) is not None:
            # Scale to between 0 and 1, or a cost that grows with the pool would drown the others.
            cost = answer[rows] / 2 - answer[rows].min() / 2  # Halving prevents overflow.
            total += weight * (cost / (cost.max() or 1))
    rank = np.argsort(np.argsort(total, kind="stable"))
    scaled = np.rint(total * _RESOLUTION).astype(np.int64)
    return (scaled << _INDEX_BITS | rank) << _INDEX_BITS | indexes


def _ask(
    name: str,
    method: Callable[[WorkerTable, TenantClass], ArrayLike | None],
    workers: WorkerTable,
    selector: Selector,
) -> NDArray[Any] | None:
    if not len(workers):
        return None
    try:
        answer = method(workers, TenantClass(FrozenDict(selector)))
        column = None if answer is None else np.asarray(answer, np.float64)
    except Exception as error:
        raise EbbtideError(f"placement plugin {name!r} failed: {describe(error)}") from error
    if column is not None and (column.shape != (len(workers),) or not np.isfinite(column).all()):
        raise EbbtideError(f"placement plugin {name!r} must return one finite value per worker")
    return column
