"""The kinds, backends and rule types that a file can name."""

from typing import TypeVar

from ebbtide.model import kind, rule_types
from ebbtide.model.backend import BackendSettings
from ebbtide.model.plugins import Registry
from ebbtide.model.settings import Settings

S = TypeVar("S", bound=Settings)

DEFAULT_KIND = "workers"
DEFAULT_BACKEND = "local"

KINDS = kind.KINDS
BACKENDS = Registry("ebbtide.backends", BackendSettings)
RULES = rule_types.RULES


def owners(registry: Registry[S], key: str) -> str:
    """The plugins that have this key, as words for a message. Empty if there are none."""
    return " or ".join(
        repr(name) for name, model in registry.working() if key in model.model_fields
    )


def is_portable(key: str) -> bool:
    return any(key in model.portable for _, model in BACKENDS.working())
