"""The file as values that know where they were written."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ebbtide.config.problems import Place
from ebbtide.model.settings import Unquoted
from ebbtide.support.text import quoted


@dataclass(frozen=True, slots=True)
class Scalar:
    at: Place
    text: str | None
    """None for null. Nothing else is typed: the setting decides what its text means."""
    unquoted: bool = False
    variables: tuple[str, ...] = ()
    """The variables that were filled in. If there are any, the text must not be shown."""
    reported: bool = False
    """True if the value already has an error, so that no further one is reported."""


@dataclass(frozen=True, slots=True)
class Items:
    at: Place
    items: "list[Node]"


class MapEntry(NamedTuple):
    at: Place
    """Where the key is."""
    value: "Node"


@dataclass(frozen=True, slots=True)
class Map:
    at: Place
    entries: dict[str, MapEntry]

    def get(self, key: str) -> MapEntry | None:
        """A key without a value counts as left out."""
        entry = self.entries.get(key)
        return None if entry is None or is_null(entry.value) else entry

    def only(self, keys: Container[str]) -> "Map":
        return Map(self.at, {key: entry for key, entry in self.entries.items() if key in keys})

    def with_default(self, key: str, text: str) -> "Map":
        if self.get(key):
            return self
        return Map(self.at, {**self.entries, key: MapEntry(self.at, Scalar(self.at, text))})


Node = Scalar | Items | Map


class Part(NamedTuple):
    """A value, with what an error calls it and where that error points."""

    subject: str
    at: Place
    node: Node

    @classmethod
    def under(cls, key: str, entry: MapEntry) -> "Part":
        # A map or a list may begin lines below its key, or at a distant anchor.
        written_here = isinstance(entry.value, Scalar) and not is_null(entry.value)
        return cls(shown(key), entry.value.at if written_here else entry.at, entry.value)

    def find(self, path: Iterable[str | int]) -> "Part":
        """Skips steps that are not in the file: a short form, or the branch of a union."""
        part = self
        for step in path:
            node = part.node
            if isinstance(node, Map) and isinstance(step, str) and step in node.entries:
                part = Part.under(step, node.entries[step])
            elif isinstance(node, Items) and isinstance(step, int) and step < len(node.items):
                item = node.items[step]
                part = Part(f"item {step + 1} of {part.subject}", item.at, item)
        return part

    def items(self) -> "list[Part]":
        """Returns the items of a list, or none for any other value."""
        count = len(self.node.items) if isinstance(self.node, Items) else 0
        return [self.find([index]) for index in range(count)]


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.text is None


def shown(key: str) -> str:
    """Quotes a key for a message, without the value in a slip such as `TOKEN=abc`."""
    return quoted(re.sub(r"(?s)([:=]).+", r"\1...", key))


def to_data(node: Node) -> object:
    if isinstance(node, Map):
        return {key: to_data(entry.value) for key, entry in node.entries.items()}
    if isinstance(node, Items):
        return [to_data(item) for item in node.items]
    return Unquoted(node.text) if node.unquoted and node.text is not None else node.text
