"""What workers use, as a `Metered` fleet measures it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from ebbtide.model.reading import Unavailable
from ebbtide.model.worker import Instance

Consumable = Literal["cpu", "memory"]


class Use(NamedTuple):
    amount: float
    """Cores or mebibytes."""
    since: float
    """The start of the period over which `amount` is the average."""
    allotted: float | Unavailable | None = None
    """What the worker asked for, or why that is not known. None leaves it to the profile."""


class Usage(NamedTuple):
    workers: Mapping[str, Use | Unavailable]
    """The use by worker name. A worker that is left out will be measured soon."""
    replicas: int | None = None
    """The count of someone else's workload. Any workers beyond it are the surge of its rollout."""


class Meter(Protocol):
    async def read(self, workers: Sequence[Instance]) -> Usage:
        """Never called twice at once. Raises `EbbtideError` if none can be measured."""
