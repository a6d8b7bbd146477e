"""Keeping the secrets that a file spells out from what `import` prints."""

import re
from dataclasses import replace

from ebbtide.config.importers.building import unused
from ebbtide.config.importers.context import ImportContext, Purpose
from ebbtide.config.importers.secrets import holds_secret
from ebbtide.config.problems import Place
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar, shown


def looks_secret(name: str, text: str) -> bool:
    """Judges a value that refers to a variable by its text alone, and others by name too."""
    return holds_secret("" if "${" in text else name, text)


def withhold(key: str, at: Place, variable: str, value: str, context: ImportContext) -> None:
    """Tells the user to set the variable, and keeps its value for checking the new file."""
    context.assumed[variable] = value
    fix = f"set {variable} in the environment"
    context.problems.warn(at, f"{shown(key)} is a secret, so the new file only names it; {fix}")


def withheld(node: Map, context: ImportContext) -> Map:
    """On import, puts a variable in place of each value that holds a secret."""
    if context.purpose is not Purpose.IMPORT:
        return node
    entries = {
        # Nothing is filled in under `run`.
        key: MapEntry(at, value if key == "run" else _value(key, value, context))
        for key, (at, value) in node.entries.items()
    }
    return Map(node.at, entries)


def _value(key: str, node: Node, context: ImportContext) -> Node:
    if isinstance(node, Map):
        return withheld(node, context)
    if isinstance(node, Items):
        return Items(node.at, [_value(key, item, context) for item in node.items])
    if not looks_secret(key, node.text or ""):
        return node
    filled = context.variables.fill(node, key)
    assert isinstance(filled, Scalar)
    stem = "SECRET_" + re.sub(r"[^A-Z0-9]+", "_", key.upper())[:50]
    variable = unused(stem, context.assumed, "_")
    withhold(key, node.at, variable, filled.text or "", context)
    return replace(node, text=f"${{{variable}}}", unquoted=False)
