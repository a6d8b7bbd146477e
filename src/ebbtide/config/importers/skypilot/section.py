"""Reading a map of another tool's keys, with errors under that tool's names."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from ebbtide.config.importers.context import ImportContext
from ebbtide.config.tree import Map, Part, Scalar

T = TypeVar("T")


class Section:
    """One map of a SkyPilot file. Making it reports the unknown and the ignored keys."""

    def __init__(
        self,
        part: Part,
        context: ImportContext,
        keys: Collection[str],
        ignored: Mapping[str, str] | None = None,
    ) -> None:
        """`ignored` gives the reason for each key that has no meaning here."""
        self.part = part
        self.context = context
        self.node = context.checker.map(part) or Map(part.at, {})
        ignored = ignored or {}
        for key, entry in self.node.entries.items():
            if key in ignored and self.has(key):
                context.problems.warn(entry.at, f"{key!r} is ignored: {ignored[key]}")
            elif key not in keys and key not in ignored:
                public = [name for name in (*keys, *ignored) if not name.startswith("_")]
                context.checker.unknown_key(self.node, key, public)

    def has(self, key: str) -> bool:
        return self.node.get(key) is not None

    def get(self, key: str) -> Part | None:
        entry = self.node.get(key)
        return Part.under(key, entry) if entry else None

    def section(
        self, key: str, keys: Collection[str], ignored: Mapping[str, str] | None = None
    ) -> "Section":
        """Returns the section under the key, or an empty section if the key is absent."""
        part = self.get(key) or Part(repr(key), self.part.at, Map(self.part.at, {}))
        return Section(part, self.context, keys, ignored)

    def value(self, key: str, parse: Callable[[str], T], default: T) -> T:
        """Returns the default if the key is absent or invalid (which is reported)."""
        part = self.get(key)
        value = None if part is None else read_value(part, parse, self.context)
        return default if value is None else value

    def is_sound(self) -> bool:
        """False after an error that may be why a key seems to be missing."""
        return isinstance(self.part.node, Map) and not self.context.checker.misspelt(self.part)

    def missing(self, key: str, fix: str = "add it") -> None:
        if isinstance(self.part.node, Map):
            self.context.checker.missing(self.part, key, fix)

    def report(self, key: str, message: str) -> None:
        self.context.checker.report(self.part.find([key]), message)

    def warn(self, key: str, message: str) -> None:
        self.context.problems.warn(self.node.entries[key].at, f"{key!r} {message}")


def read_value(part: Part, parse: Callable[[str], T], context: ImportContext) -> T | None:
    """Parses the text with its variables filled in. Returns None after reporting an error."""
    node = context.variables.fill(part.node)
    try:
        if not isinstance(node, Scalar) or node.text is None:
            raise ValueError("must be one value, not a list or a map")
        return None if node.reported else parse(node.text)
    except ValueError as error:
        context.checker.report(part._replace(node=node), str(error))
        return None
