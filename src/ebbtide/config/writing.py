"""Writing a tree, or one pool of it, back as a file, with its variables as they were written."""

import json
import re
from collections.abc import Collection, Iterator

from ebbtide.config.syntax import NULLS
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar, to_data
from ebbtide.model.settings import typed

_BARE_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_BARE_VALUE = re.compile(r"(?!.*(: | #))[-+]?[\w$./].*(?<![: ])")
_LONGEST_SIMPLE_KEY = 1000  # YAML looks no further than 1024 characters for the ':'


def pool_source(root: Map, pool: str, profiles: Collection[str], team: str | None = None) -> str:
    entries = root.only({"version", "backend"}).entries
    if team:
        # The file has passed the check of trust, and the stored pool must not fail it.
        trusted = {"trusted": MapEntry(root.at, Scalar(root.at, "true", unquoted=True))}
        declared = {team: MapEntry(root.at, Map(root.at, trusted))}
        entries["teams"] = MapEntry(root.at, Map(root.at, declared))
    for section, names in (("profiles", profiles), ("pools", [pool])):
        entry = root.get(section)
        if names and entry and isinstance(entry.value, Map):
            kept = {name: entry.value.entries[name] for name in names}
            entries[section] = MapEntry(entry.at, Map(entry.at, kept))
    return as_yaml(Map(root.at, entries))


def as_yaml(root: Map) -> str:
    return "".join(f"{line}\n" for line in _block(root, ""))


def as_json(node: Node) -> object:
    if isinstance(node, Map):
        return {key: as_json(entry.value) for key, entry in node.entries.items()}
    if isinstance(node, Items):
        return [as_json(item) for item in node.items]
    value = typed(to_data(node))
    # Keep a number as text unless it prints as it was written, since 1.10 may be a version.
    return value if json.dumps(value) == node.text else node.text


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
    if isinstance(node, Scalar) and node.text and _fits_a_block(node.text):
        yield indent + label + (" |" if node.text.endswith("\n") else " |-")
        yield from (line and f"{indent}  {line}" for line in node.text.splitlines())
    elif isinstance(node, Scalar):
        yield f"{indent}{label} {_scalar(node)}"
    elif isinstance(node, Map) and not node.entries:
        yield f"{indent}{label} {{}}"
    elif isinstance(node, Items) and not node.items:
        yield f"{indent}{label} []"
    elif isinstance(node, Map) and label == "-":
        lines = _block(node, indent + "  ")
        yield f"{indent}- {next(lines).lstrip()}"
        yield from lines
    else:
        yield indent + label
        yield from _block(node, indent + "  ")


def _fits_a_block(text: str) -> bool:
    """Blank space at either end would be lost, or be taken for the indent."""
    body = text.removesuffix("\n")
    return "\n" in text and body == body.strip() != "" and body.replace("\n", "").isprintable()


def _scalar(node: Scalar) -> str:
    # Quotes would turn a number in `post_data` into text.
    text = node.text
    bare = text and node.unquoted and text.isprintable() and text not in NULLS
    return text if text and bare and _BARE_VALUE.fullmatch(text) else json.dumps(text)
