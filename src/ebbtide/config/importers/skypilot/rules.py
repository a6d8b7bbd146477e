"""`autoscaling_rules`: Ebbtide's rules, with their keys under `metadata`."""

import contextlib
from typing import NamedTuple

from ebbtide.config.importers.building import build
from ebbtide.config.importers.context import ImportContext
from ebbtide.config.importers.skypilot.section import Section
from ebbtide.config.tree import Items, Map, MapEntry, Part, Scalar, shown, to_data
from ebbtide.model.units import parse_count
from ebbtide.support.text import closest

_KEYS = ("type", "name", "metadata")


class WrittenRule(NamedTuple):
    """A rule whose shape has been checked. Its values are left to the pool's own checks."""

    node: Map
    type: str | None
    minimum: int | None
    maximum: int | None

    def raised(self, extra: int) -> Map:
        """Adds the overprovisioned replicas to the bounds, unless the rule's maximum is 0."""
        entries = dict(self.node.entries)
        if extra and self.maximum != 0:
            for key, count in (("min_replicas", self.minimum), ("max_replicas", self.maximum)):
                if count is not None:
                    at, node = entries[key]
                    entries[key] = MapEntry(at, build(count + extra, node.at))
        return Map(self.node.at, entries)


def read_rules(policy: Section) -> list[WrittenRule]:
    if (part := policy.get("autoscaling_rules")) is None:
        return []
    if not isinstance(part.node, Items):
        policy.report("autoscaling_rules", "must be a list; start each rule with '- '")
        return []
    context = policy.context
    maps = (context.checker.map(Part("a rule", item.at, item)) for item in part.node.items)
    return [_rule(_flattened(node, context), context) for node in maps if node]


def _flattened(rule: Map, context: ImportContext) -> Map:
    entries = rule.only(("type", "name")).entries
    inner = rule.get("metadata")
    for key, entry in rule.entries.items():
        if key in _KEYS:
            continue
        if meant := closest(key, set(_KEYS) - rule.entries.keys(), cutoff=0.75):
            context.checker.unknown_key(rule, key, _KEYS)
            inner = entry if meant == "metadata" else inner
        else:
            context.problems.add(entry.at, f"{shown(key)} belongs under 'metadata'; move it there")
            entries[key] = entry
    metadata = context.checker.map(Part.under("metadata", inner)) if inner else None
    for key, entry in metadata.entries.items() if metadata else ():
        if key in _KEYS and key in entries:
            context.problems.add(entry.at, f"{key!r} is also beside 'metadata'; keep that one")
        else:
            entries[key] = entry
    return Map(rule.at, entries)


def _rule(node: Map, context: ImportContext) -> WrittenRule:
    def text(key: str) -> str | None:
        entry = node.get(key)
        value = context.variables.fill(entry.value) if entry else None
        return str(to_data(value)) if isinstance(value, Scalar) else None

    def bound(key: str) -> int | None:
        with contextlib.suppress(ValueError):
            return parse_count(text(key)) if text("type") == "cron" else None
        return None

    return WrittenRule(node, text("type"), bound("min_replicas"), bound("max_replicas"))
