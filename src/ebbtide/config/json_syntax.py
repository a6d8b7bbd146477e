"""From JSON to a tree, for files too large for the YAML parser.

The standard library's parser drops the positions.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from ebbtide.config.problems import Place, Problems
from ebbtide.config.tree import Entry, Items, Map, Node, Scalar, shown

_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[{}\[\]]|[^\s,:{}\[\]]+')


def read_json_tree(text: str, problems: Problems) -> Node:
    """The text must be valid JSON."""
    breaks = [-1, *(match.start() for match in re.finditer("\n", text))]

    def tokens() -> Iterator[tuple[str, Place]]:
        for match in _JSON_TOKEN.finditer(text):
            line = bisect_left(breaks, start := match.start())
            yield match[0], Place(line, start - breaks[line - 1])

    def string(token: str) -> Any:
        return json.loads(token) if "\\" in token else token[1:-1]

    def node(token: str, at: Place) -> Node:
        if token == "[":
            items = []
            while (item := next(stream))[0] != "]":
                items.append(node(*item))
            return Items(at, items)
        if token == "{":
            entries: dict[str, Entry] = {}
            while (key := next(stream))[0] != "}":
                if (name := string(key[0])) in entries:
                    problems.add(key[1], f"duplicate key {shown(name)}; keep one of them")
                entries[name] = Entry(key[1], node(*next(stream)))
            return Map(at, entries)
        if token[0] == '"':
            return Scalar(at, string(token))
        return Scalar(at, None if token == "null" else token, unquoted=True)

    stream = tokens()
    return node(*next(stream))
