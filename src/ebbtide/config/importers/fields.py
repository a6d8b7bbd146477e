"""Reading a map of a Kubernetes object, and naming the keys that nothing read."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from ebbtide.config.checking import Checker
from ebbtide.config.problems import Place
from ebbtide.config.tree import Map, Part, Scalar, shown
from ebbtide.model.units import parse_number
from ebbtide.support.text import closest, suggest

T = TypeVar("T")


def parse_positive(text: str) -> float:
    if not (value := parse_number(text)):
        raise ValueError("must be more than 0")
    return value


def parse_port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) <= 65535):
        raise ValueError("must be a port, from 1 to 65535")
    return int(text)


class ObjectFields:
    """Owns one map, and which keys were read. `${NAME}` stays text, as it does in Kubernetes."""

    def __init__(self, part: Part, checker: Checker) -> None:
        self.part = part
        self.checker = checker
        self.node = checker.map(part) or Map(part.at, {})
        self._asked: set[str] = set()
        self._below: list[ObjectFields] = []

    def __bool__(self) -> bool:
        return bool(self.node.entries)

    def get(self, key: str) -> Part | None:
        self._asked.add(key)
        entry = self.node.get(key)
        return Part.under(key, entry) if entry else None

    def at(self, key: str) -> Place:
        entry = self.node.entries.get(key)
        return entry.at if entry else self.part.at

    def value(self, key: str, parse: Callable[[str], T], default: T) -> T:
        """Returns the default if the key is absent, empty or invalid (which is reported)."""
        if (part := self.get(key)) is None:
            return default
        try:
            if not isinstance(part.node, Scalar):
                raise ValueError("must be one value, not a list or a map")
            return parse(part.node.text) if part.node.text else default
        except ValueError as error:
            self.checker.report(part, str(error))
            return default

    def text(self, key: str, default: str = "") -> str:
        return self.value(key, str, default)

    def required(self, key: str) -> str:
        part = self.get(key)
        if part is None or (isinstance(part.node, Scalar) and not part.node.text):
            self.missing(key)
        return self.text(key)

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        def chosen(text: str) -> str:
            if text not in choices:
                raise ValueError(f"is not known; {suggest(text, choices)}")
            return text

        return self.value(key, chosen, default)

    def map(self, key: str) -> "ObjectFields":
        """Returns the map under the key, or an empty map if the key is absent."""
        at = self.part.at
        return self._child(self.get(key) or Part(repr(key), at, Map(at, {})))

    def empty(self) -> "ObjectFields":
        """Returns an empty map, for a part that this kind of object cannot have."""
        return ObjectFields(self.part._replace(node=Map(self.part.at, {})), self.checker)

    def maps(self, key: str) -> list["ObjectFields"]:
        if (part := self.get(key)) is None:
            return []
        return [self._child(item) for item in self.checker.items(part)]

    def missing(self, key: str) -> None:
        if isinstance(self.part.node, Map):
            self.checker.missing(self.part, key)

    def warn(self, key: str, message: str) -> None:
        self.checker.problems.warn(self.at(key), f"{shown(key)} {message}")

    def ignore(self, reasons: Mapping[str, str]) -> None:
        for key, reason in reasons.items():
            part = self.get(key)
            # The API server fills in empty maps, which say nothing.
            if part and not (isinstance(part.node, Map) and not part.node.entries):
                self.warn(key, f"is ignored: {reason}")

    def ignore_if_set(self, reasons: Mapping[str, str]) -> None:
        """As `ignore`, for keys that the API server fills in with 0."""
        self.ignore({k: why for k, why in reasons.items() if self.text(k) not in ("", "0", "0s")})

    def accept_rest(self) -> None:
        self._asked.update(self.node.entries)

    def report_unread(self) -> None:
        """Warns of unread keys at any depth. A misspelt key is an error, or it would read as 0."""
        absent = self._asked - self.node.entries.keys()
        for key in self.node.entries:
            if key in self._asked:
                continue
            if meant := closest(key, absent, cutoff=0.85):
                self.checker.unknown_key(self.node, key, [meant])
            else:
                self.warn(key, "is ignored: it is not known here")
        for fields in self._below:
            fields.report_unread()

    def _child(self, part: Part) -> "ObjectFields":
        self._below.append(ObjectFields(part, self.checker))
        return self._below[-1]
