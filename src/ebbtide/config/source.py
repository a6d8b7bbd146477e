"""Writing one pool back as a file of its own, with its variables left as they were written."""

import json
import re
from collections.abc import Collection, Iterator

from ebbtide.config.tree import Entry, Items, Map, Node, Scalar

_BARE_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_BARE_VALUE = re.compile(r"(?!.*(: | #))[-+]?[\w$./].*(?<!:)")
_LONGEST_SIMPLE_KEY = 1000  # YAML looks no further than 1024 characters for the ':'


def pool_source(root: Map, pool: str, profiles: Collection[str]) -> str:
    entries = root.only({"version", "backend"}).entries
    for section, names in (("profiles", profiles), ("pools", [pool])):
        entry = root.get(section)
        if names and entry and isinstance(entry.value, Map):
            kept = {name: entry.value.entries[name] for name in names}
            entries[section] = Entry(entry.at, Map(entry.at, kept))
    return "".join(f"{line}\n" for line in _block(Map(root.at, entries), ""))


def _block(node: Map | Items, indent: str) -> Iterator[str]:
    if isinstance(node, Items):
        for item in node.items:
            yield from _lines("-", item, indent)
        return
    for key, entry in node.entries.items():
        label = key if _BARE_KEY.fullmatch(key) else json.dumps(key)
        if len(label) > _LONGEST_SIMPLE_KEY:
            label = f"? {label}\n{indent}"
        yield from _lines(f"{label}:", entry.value, indent)


def _lines(label: str, node: Node, indent: str) -> Iterator[str]:
    if isinstance(node, Scalar):
        yield f"{indent}{label} {_scalar(node)}"
    elif isinstance(node, Map) and not node.entries:
        yield f"{indent}{label} {{}}"
    elif isinstance(node, Items) and not node.items:
        yield f"{indent}{label} []"
    else:
        yield indent + label
        yield from _block(node, indent + "  ")


def _scalar(node: Scalar) -> str:
    # Quotes would turn a number in `post_data` into text.
    if node.text and node.unquoted and node.text.isprintable() and _BARE_VALUE.fullmatch(node.text):
        return node.text
    return json.dumps(node.text)
