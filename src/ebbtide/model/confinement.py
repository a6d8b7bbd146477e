"""What a `Pool` resource may set. Its author must get none of the controller's rights.

A key is safe if no value of it makes the controller run a program, read a file or a variable, use
a login of its own, or touch anything outside the resource's namespace. A class lists such keys in
`safe_keys`, and refuses the odd unsafe value in `check_confined`. All other keys are withheld, and
so is a kind, backend or rule type whose own class has no `safe_keys`.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from ebbtide.model.credentials import Reference
from ebbtide.model.settings import FrozenDict, SettingError, Settings
from ebbtide.model.signal import Rule

S = TypeVar("S", bound=Settings)

WITHHELD = "is not available to a Pool resource"
_NAMESPACE = "namespace"


def is_offered(plugin: type[Settings]) -> bool:
    return "safe_keys" in vars(plugin)


@cache
def safe_keys(model: type[Settings]) -> frozenset[str]:
    """A key that a subclass declares again may mean something else, so it must be listed again."""
    safe: set[str] = set()
    for base in reversed(model.__mro__):
        own = inspect.get_annotations(base).keys()
        safe = (safe - own) | (own & vars(base).get("safe_keys", "").split())
    return frozenset(safe)


def confined(settings: S, namespace: str) -> S:
    """The settings with every key called `namespace` set to this one, at any depth.

    Raises `SettingError` for whatever a resource may not have. The result passes a second time.
    """
    model, changes = type(settings), {}
    if isinstance(settings, Rule) and not is_offered(model):
        raise SettingError(f"is {settings.type}, which {WITHHELD}", "type")
    for key, field in model.model_fields.items():
        value = getattr(settings, key)
        if key == _NAMESPACE:
            if value not in (None, namespace):
                raise SettingError("must be the resource's own namespace; remove it", key)
            changes[key] = namespace
        elif key in safe_keys(model):
            if (inner := _below(key, value, namespace)) is not value:
                changes[key] = inner
        elif value != field.get_default(call_default_factory=True):
            raise SettingError(f"{WITHHELD}; remove it", key)
    settings.check_confined()
    return settings.model_copy(update=changes) if changes else settings


def _below(step: str | int, value: Any, namespace: str) -> Any:
    """Confines what is within a value. Returns the same object if nothing changes."""
    try:
        if isinstance(value, Reference):
            return Reference.to(confined(value.secret_ref, namespace))
        if isinstance(value, Settings):
            return confined(value, namespace)
        if isinstance(value, Mapping):
            entries = {key: _below(key, item, namespace) for key, item in value.items()}
            return (
                value if all(entries[key] is value[key] for key in value) else FrozenDict(entries)
            )
        if isinstance(value, tuple | list):
            items = [_below(index, item, namespace) for index, item in enumerate(value)]
            return (
                value
                if all(new is old for new, old in zip(items, value, strict=True))
                else tuple(items)
            )
    except SettingError as error:
        raise SettingError(str(error), step, *error.path) from None
    return value
