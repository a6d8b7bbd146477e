"""The `PoolSource` protocol: where pools come from. The file is one source."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.kind import PoolSpec
from ebbtide.model.settings import FrozenDict


class Listing(NamedTuple):
    pools: Mapping[str, PoolSpec]
    errors: Mapping[str, EbbtideError] = FrozenDict()
    """The pools that are there but cannot be read. Each keeps its last good settings."""
    is_complete: bool = True
    """False while pools may be missing, as before a watch has synced. No pool is then removed."""


class PoolSource(Protocol):
    def listing(self) -> Listing:
        """Returns the pools as they were last read, without any I/O."""

    def watching(self, changed: Callable[[], Awaitable[None]]) -> AbstractAsyncContextManager[None]:
        """Awaits `changed` whenever the listing may differ."""


def merged(listings: Iterable[Listing]) -> Listing:
    """A name belongs to the first source that has it, so a later one cannot take a pool over."""
    pools: dict[str, PoolSpec] = {}
    errors: dict[str, EbbtideError] = {}
    is_complete = True
    for listing in listings:
        taken = pools.keys() | errors.keys()
        pools |= {name: spec for name, spec in listing.pools.items() if name not in taken}
        errors = {**listing.errors, **errors}
        for name in taken & listing.pools.keys():
            errors.setdefault(name, BadInput("a second source has a pool of this name; rename one"))
        is_complete &= listing.is_complete
    return Listing(pools, errors, is_complete)
