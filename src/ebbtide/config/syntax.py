"""From YAML or JSON text to a tree.

The tree is built from parser events. A YAML loader would lose the positions, turn 1.10 into 1.1,
and expand aliases without limit.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import yaml

from ebbtide.config import advice
from ebbtide.config.problems import START, Place, Problems
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar, is_null, shown
from ebbtide.config.yaml_events import YamlEvents

MAX_DEPTH = advice.MAX_DEPTH
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 16 * 2**20
NULLS = {"", "~", "null", "Null", "NULL"}

_SURROGATE = re.compile("[\ud800-\udfff]")
_COLON = re.compile(r"\s*:")


Sets = Callable[[Node], Collection[Place]]
"""Finds the maps of a document in which a key may stand alone, as in {a, b}."""


class Document(NamedTuple):
    at: Place
    root: Node


def read_documents(text: str, problems: Problems, sets: Sets) -> list[Document]:
    """Leaves out the documents that are empty."""
    return _Builder(text, problems, MAX_VALUES, MAX_CHARACTERS).documents(sets)


def only_root(documents: list[Document], problems: Problems) -> Node:
    if documents[1:]:
        message = "a second document starts here; put all pools under one 'pools'"
        problems.stop(documents[1].at, message)
    return documents[0].root if documents else Scalar(START, None)


def read_tree(
    text: str, problems: Problems, values: int = MAX_VALUES, characters: int = MAX_CHARACTERS
) -> Node:
    """Reads one document, of at most so many values and characters."""
    documents = _Builder(text, problems, values, characters).documents(lambda root: ())
    return only_root(documents, problems)


def _place(event: Any) -> Place:
    return Place(event.start_mark.line + 1, event.start_mark.column + 1)


def _count_values(events: YamlEvents, problems: Problems, limit: int) -> None:
    """Counting is several times as fast as building a tree, so a huge file is refused sooner."""
    values = depth = 0
    for event in events:
        values += isinstance(event, yaml.NodeEvent)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if values > limit:
            message = f"the file has more than {limit} values, counting its keys; split it"
            problems.stop(_place(event), message)
        if depth > MAX_DEPTH:
            return  # The builder reports this. Deep nesting would make libyaml very slow.


class _Anchored(NamedTuple):
    """A node, and what each use of it adds to the file."""

    node: Node
    values: int
    characters: int
    height: int


class _Builder:
    """Owns one text's stream of events, its anchors, and how large its tree has grown."""

    def __init__(self, text: str, problems: Problems, values: int, characters: int) -> None:
        self._text = text
        self._problems = problems
        self._max_values, self._max_characters = values, characters
        events = YamlEvents(text, problems)
        if len(text) > values:
            _count_values(events, problems, values)
        self._events = iter(events)
        self._anchors: dict[str, _Anchored | None] = {}  # None while it is being read.
        self._values = 0
        self._characters = 0
        self._deepest = 0
        self._shape_is_lost = False
        self._lone_keys: list[tuple[Place, Place]] = []  # (the map, the key)

    def documents(self, sets: Sets) -> list[Document]:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                root = self._node(next(self._events), 0)
                if not is_null(root):
                    documents.append(Document(_place(event), root))
        allowed = {at for document in documents for at in sets(document.root)}
        for map_at, key_at in self._lone_keys:
            if map_at not in allowed:
                self._problems.add(key_at, advice.STRAY_IN_BRACES)
                self._shape_is_lost = True
        if self._shape_is_lost:
            self._problems.raise_any()
        return documents

    def _node(self, event: Any, depth: int) -> Node:
        at = _place(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), at, depth)
        if event.anchor is None:
            return self._content(event, at, depth)
        self._anchors[event.anchor] = None
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        node = self._content(event, at, depth)
        self._anchors[event.anchor] = _Anchored(
            node, self._values - values, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(self._deepest, deepest)
        return node

    def _alias(self, name: str, at: Place, depth: int) -> Node:
        if name not in self._anchors:
            self._problems.stop(at, advice.for_alias(name, self._anchors))
        anchored = self._anchors[name]
        if anchored is None:
            self._problems.stop(at, "this alias is inside its own anchor; remove it")
        self._grow(at, anchored.values, anchored.characters, depth + anchored.height)
        return anchored.node

    def _grow(self, at: Place, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            self._problems.stop(at, advice.TOO_DEEP)
        if self._values > self._max_values or self._characters > self._max_characters:
            self._problems.stop(
                at,
                f"with its aliases expanded, the file has more than {self._max_values} values or "
                f"{self._max_characters >> 20} MiB of text; repeat less, or split it",
            )

    def _content(self, event: Any, at: Place, depth: int) -> Node:
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self._grow(at, 1, len(event.value), depth)
            node = self._scalar(event, at)
        else:
            self._grow(at, 1, 0, depth + 1)
            if isinstance(event, yaml.MappingStartEvent):
                node = self._map(at, depth + 1, bool(event.flow_style))
            else:
                node = Items(at, [self._node(child, depth + 1) for child in self._children()])
        if event.tag is not None:
            return self._refuse(at, advice.NO_TAGS)
        return node

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _refuse(self, at: Place, message: str) -> Scalar:
        self._problems.add(at, message)
        return Scalar(at, "", reported=True)

    def _scalar(self, event: Any, at: Place) -> Scalar:
        text: str = event.value
        if not event.style:
            if not text.isascii() and (found := advice.for_lookalikes(text)):
                offset, message = found
                # Past a folded line, an offset in the value is not one in the file.
                exact = self._text.startswith(text[:offset], event.start_mark.index)
                return self._refuse(Place(at.line, at.column + offset) if exact else at, message)
            return Scalar(at, None if text in NULLS else text, unquoted=True)
        if _SURROGATE.search(text):
            try:  # JSON escapes an emoji as a surrogate pair.
                text = text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                return self._refuse(at, "a \\u escape here is half of a pair; add the other half")
        return Scalar(at, text)

    def _map(self, at: Place, depth: int, in_braces: bool) -> Map:
        entries: dict[str, MapEntry] = {}
        merged: dict[str, MapEntry] = {}
        seen: dict[tuple[str, bool], Place] = {}
        for event in self._children():
            key_at, key = _place(event), self._key(event, depth)
            value = self._node(next(self._events), depth)
            if key is None:
                self._shape_is_lost = True
                continue
            if in_braces and is_null(value) and not _COLON.match(self._text, event.end_mark.index):
                self._lone_keys.append((at, key_at))
                entries.setdefault(key, MapEntry(key_at, value))
                continue
            merges = key == "<<" and not getattr(event, "style", None)
            if first := seen.get((key, merges)):
                fix = "write one, as <<: [*a, *b]" if merges else "keep one of them"
                self._problems.add(
                    key_at,
                    f"duplicate key {shown(key)}, on lines {first.line} and {key_at.line}; {fix}",
                )
            elif merges:
                merged = self._merged(key_at, value)
            else:
                entries[key] = MapEntry(key_at, value)
            seen.setdefault((key, merges), key_at)
        return Map(at, merged | entries)

    def _key(self, event: Any, depth: int) -> str | None:
        node = None if isinstance(event, yaml.CollectionStartEvent) else self._node(event, depth)
        if not isinstance(node, Scalar):
            message = "a key must be text; if this is a {{ template }}, render the file first"
            self._problems.stop(_place(event), message)
        if node.reported:
            return None
        return getattr(event, "value", "") if node.text is None else node.text

    def _merged(self, at: Place, value: Node) -> dict[str, MapEntry]:
        merged: dict[str, MapEntry] = {}
        for source in value.items if isinstance(value, Items) else [value]:
            if isinstance(source, Map):
                for key, entry in source.entries.items():
                    merged.setdefault(key, entry)
            else:
                self._problems.add(at, "'<<' merges maps; write <<: *name or <<: [*a, *b]")
                self._shape_is_lost = True
        return merged
