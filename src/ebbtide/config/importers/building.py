"""Making the nodes of an Ebbtide file."""

import re
import shlex
from collections.abc import Collection, Mapping

from ebbtide.config.problems import Place
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar
from ebbtide.model.settings import Unquoted, typed
from ebbtide.support.text import number

Value = Node | MapEntry | str | float | None | list["Value"] | Mapping[str, "Value"]


def build(value: Value, at: Place) -> Node:
    """Builds a node. Existing nodes and entries keep their places, and the rest is put at `at`."""
    if isinstance(value, MapEntry):
        return value.value
    if isinstance(value, Scalar | Items | Map):
        return value
    if isinstance(value, Mapping):
        return build_map(value, at)
    if isinstance(value, list):
        return Items(at, [build(item, at) for item in value])
    text = number(value) if isinstance(value, int | float) else value
    return Scalar(at, text, unquoted=True)


def build_map(values: Mapping[str, Value], at: Place) -> Map:
    """Leaves out each key whose value is None."""
    entries = {
        key: value if isinstance(value, MapEntry) else MapEntry(at, build(value, at))
        for key, value in values.items()
        if value is not None
    }
    return Map(at, entries)


def literal(text: str) -> str:
    """Escapes text for an Ebbtide file, so that nothing in it is taken for a variable."""
    return text.replace("${", "$${")


def text_node(text: str, at: Place) -> Scalar:
    """Makes a value that stays text, also if it looks like a number or a flag."""
    return Scalar(at, text, unquoted=isinstance(typed(Unquoted(text)), str))


def seconds(count: float) -> str:
    return f"{count:f}".rstrip("0").rstrip(".") + "s"


def unused(stem: str, taken: Collection[str], joint: str = "-") -> str:
    names = (stem if n == 1 else f"{stem}{joint}{n}" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def pool_name(preferred: str, taken: Collection[str]) -> str:
    return unused(re.sub(r"[^A-Za-z0-9_.-]+", "-", preferred).strip("_.-")[:58] or "pool", taken)


def failing_command(message: str) -> str:
    """Returns a placeholder command that fails until the user replaces it."""
    return f"echo {shlex.quote(message)} >&2; exit 1"
