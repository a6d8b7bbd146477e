"""The workers as columns, which is how plugins see them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ebbtide.placement.values import Worker

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
A = TypeVar("A", bound=NDArray[Any])


def _read_only(column: A) -> A:
    column.flags.writeable = False  # Every plugin is handed the same array.
    return column


class WorkerTable:
    """Each column has one row for each worker. Text that is not set is empty."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._labels: dict[str, NDArray[np.object_]] = {}

    def __len__(self) -> int:
        return len(self._workers)

    @cached_property
    def ordinal(self) -> Ints:
        return _read_only(np.array([each.ordinal for each in self._workers], np.int64))

    @cached_property
    def capacity(self) -> Ints:
        return _read_only(np.array([each.capacity for each in self._workers], np.int64))

    @cached_property
    def name(self) -> NDArray[np.object_]:
        return _read_only(np.array([each.name for each in self._workers], object))

    @cached_property
    def node(self) -> NDArray[np.object_]:
        return _read_only(np.array([each.node or "" for each in self._workers], object))

    @cached_property
    def zone(self) -> NDArray[np.object_]:
        return _read_only(np.array([each.zone or "" for each in self._workers], object))

    def label(self, key: str) -> NDArray[np.object_]:
        """The value of a label of each worker's node, or None where it is absent."""
        if key not in self._labels:
            values = [each.labels.get(key) for each in self._workers]
            self._labels[key] = _read_only(np.array(values, object))
        return self._labels[key]
