"""The kinds, backends and rule types that a file can name."""

from collections.abc import Iterator
from typing import TypeVar

from ebbtide.model import rule_types
from ebbtide.model.backend import BackendSettings
from ebbtide.model.errors import EbbtideError
from ebbtide.model.kind import KindSettings
from ebbtide.model.plugins import Registry
from ebbtide.model.settings import Settings

S = TypeVar("S", bound=Settings)

DEFAULT_KIND = "workers"
DEFAULT_BACKEND = "local"

KINDS = Registry("ebbtide.kinds", KindSettings)  # type: ignore[type-abstract]
BACKENDS = Registry("ebbtide.backends", BackendSettings)  # type: ignore[type-abstract]
RULES = rule_types.RULES


def working(registry: Registry[S]) -> Iterator[tuple[str, type[S]]]:
    """Imports them all. A broken one is an error only in a file that names it."""
    for name in registry.names():
        try:
            yield name, registry.load(name)
        except EbbtideError:
            continue


def owners(registry: Registry[S], key: str) -> str:
    """The plugins that have this key, as words for a message. Empty if there are none."""
    return " or ".join(repr(name) for name, model in working(registry) if key in model.model_fields)


def is_portable(key: str) -> bool:
    return any(key in model.portable for _, model in working(BACKENDS))
