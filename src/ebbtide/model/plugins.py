"""Finding signals, kinds and backends. The built-in ones are found like any other."""

import importlib
from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, NamedTuple, TypeVar

from ebbtide.model.errors import EbbtideError, describe

T = TypeVar("T")


class Extra(NamedTuple):
    """A library that is imported only once something uses it."""

    module: str
    name: str

    def load(self, user: str) -> None:
        try:
            importlib.import_module(self.module)
        except ImportError as error:
            raise EbbtideError(
                f"{user} needs the {self.name!r} extra ({describe(error)}); "
                f'install it from the checkout with: pip install ".[{self.name}]"'
            ) from error


@cache
def _entry_points(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=group)}


class Registry(Generic[T]):
    """Owns the plugin classes that have been loaded from one entry point group."""

    def __init__(self, group: str, base: type[T], built_in: dict[str, type[T]] | None = None):
        self._group = group
        self._base = base
        self._loaded = dict(built_in or {})

    def names(self) -> list[str]:
        return sorted({*self._loaded, *_entry_points(self._group)})

    def load(self, name: str) -> type[T]:
        if name not in self._loaded:
            try:
                plugin = _entry_points(self._group)[name].load()
            except Exception as error:
                raise EbbtideError(f"plugin {name!r} fails to load: {describe(error)}") from error
            if not (isinstance(plugin, type) and issubclass(plugin, self._base)):
                raise EbbtideError(f"plugin {name!r} must be a subclass of {self._base.__name__}")
            self._loaded[name] = plugin
        return self._loaded[name]

    def working(self) -> Iterator[tuple[str, type[T]]]:
        """Yields the plugins that load. A broken one is an error only in a file that names it."""
        for name in self.names():
            try:
                yield name, self.load(name)
            except EbbtideError:
                continue
