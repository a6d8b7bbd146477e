"""Checking parts of the tree against settings models, with errors that point into the file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ebbtide.config.problems import Place, Problems
from ebbtide.config.tree import Items, Map, Part, Scalar, is_null, shown, to_data
from ebbtide.model.errors import EbbtideError
from ebbtide.model.plugins import Registry
from ebbtide.model.settings import SettingError, Settings, keys_at
from ebbtide.model.units import check_name
from ebbtide.support.text import closest, quoted, suggest

S = TypeVar("S", bound=Settings)

_MAP = "must be a map; write 'key: value' lines below it, or {key: value}"
_TEXT = "must be one value, not a list or a map; if it is text, put it in quotes"
_FLAG = "must be true or false"
_LIST = "must be a list; start each item with '- ', or write [a, b]"
_BY_ERROR_TYPE = {
    "bool_parsing": _FLAG,
    "bool_type": _FLAG,
    "dict_type": _MAP,
    "list_type": _LIST,
    "mapping_type": _MAP,
    "model_type": _MAP,
    "path_type": _TEXT,
    "string_type": _TEXT,
    "tuple_type": _LIST,
}


class Checker:
    """Owns a file's problems and misspelt keys. A method that returns None has reported why."""

    def __init__(self, directory: Path, problems: Problems) -> None:
        self.problems = problems
        self._context = {"directory": directory}
        self._misspelt: dict[Place, set[str]] = {}

    def report(self, part: Part, message: str) -> None:
        subject, node = part.subject, part.node
        if isinstance(node, Scalar) and node.reported:
            return
        if isinstance(node, Scalar) and node.variables:
            subject += f" (from {', '.join(f'${{{name}}}' for name in node.variables)})"
            # A plugin's message may quote the value.
            message = message.replace(repr(node.text), "its value")
        self.problems.add(part.at, f"{subject} {message}")

    def missing(self, part: Part, key: str, fix: str = "add it") -> None:
        if key not in self.misspelt(part):
            self.report(part, f"has no {key!r}; {fix}")

    def unknown_key(self, node: Map, key: str, known: Collection[str], owner: str = "") -> None:
        unused = [name for name in known if name not in node.entries]
        if owner:
            fix = f"it belongs to {owner}"
        else:
            meant = closest(key, unused)
            fix = suggest(key, [meant] if meant else known)
            if meant:
                self._misspelt.setdefault(node.at, set()).add(meant)
        self.problems.add(node.entries[key].at, f"unknown key {shown(key)}; {fix}")

    def misspelt(self, part: Part) -> Collection[str]:
        """Returns the keys that were probably meant, so that they are not also called missing."""
        return self._misspelt.get(part.node.at, ())

    def map(self, part: Part) -> Map | None:
        if isinstance(part.node, Map):
            return part.node
        self.report(part, _MAP)
        return None

    def items(self, part: Part) -> list[Part]:
        """Returns the items of a list. Anything else is reported, and has no items."""
        if not isinstance(part.node, Items):
            self.report(part, "must be a list; start each item with '- '")
        return part.items()

    def name(self, noun: str, name: str, at: Place) -> None:
        try:
            check_name(name)
        except ValueError as error:
            self.problems.add(at, f"the {noun} name {shown(name)} {error}")

    def choice(self, part: Part, noun: str, choices: Collection[str]) -> str | None:
        node = part.node
        if not isinstance(node, Scalar) or node.text is None:
            self.report(part, f"must be the name of a {noun}; {suggest('', choices)}")
        elif node.text in choices and not node.reported:
            return node.text
        elif node.variables or node.reported:
            self.report(part, f"is not a known {noun}; {suggest('', choices)}")
        else:
            fix = suggest(node.text, choices)
            self.problems.add(part.at, f"unknown {noun} {quoted(node.text)}; {fix}")
        return None

    def plugin(self, part: Part, noun: str, registry: Registry[S]) -> tuple[str, type[S]] | None:
        name = self.choice(part, noun, registry.names())
        try:
            return None if name is None else (name, registry.load(name))
        except EbbtideError as error:
            self.problems.add(part.at, str(error))
            return None

    def settings(self, model: type[S], part: Part) -> S | None:
        with self.reporting(part, model):
            return model.model_validate(to_data(part.node), context=self._context)
        return None

    @contextmanager
    def reporting(self, part: Part, model: type[Settings]) -> Iterator[None]:
        """Turns whatever a plugin's checks raise into errors at or below the part."""
        try:
            yield
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
            # Report unknown keys first, since a misspelling may explain a missing key.
            for details in sorted(found, key=lambda details: details["type"] == "missing"):
                self._explain(details, part, model)
        except SettingError as error:
            self._rejected(part, error)
        except Exception as error:
            # Leave out the exception's text, which may hold a secret.
            name = type(error).__name__
            self.report(part, f"cannot be checked: {model.__name__} raised {name}; report this bug")

    def _rejected(self, part: Part, error: Exception) -> None:
        path = error.path if isinstance(error, SettingError) else ()
        found = part.find(path)
        if path and isinstance(found.node, Map) and found == part.find(path[:-1]):
            found = found._replace(subject=f"{path[-1]!r} of {found.subject}")  # The key is absent.
        self.report(found, " ".join(str(error).split()))

    def _explain(self, details: ErrorDetails, top: Part, model: type[Settings]) -> None:
        path, kind = details["loc"], details["type"]
        is_key = path[-1:] == ("[key]",)
        path = path[:-1] if is_key else path
        part, parent = top.find(path), top.find(path[:-1])
        key = str(path[-1]) if path else ""
        if isinstance(parent.node, Map) and key in parent.node.entries:
            if kind == "extra_forbidden":
                self.unknown_key(parent.node, key, keys_at(model, path[:-1]))
                return
            if is_key:
                part = Part(shown(key), parent.node.entries[key].at, parent.node)
        if kind == "missing":
            self.missing(parent, key)
        elif is_null(part.node):
            fix = 'or "" for empty text' if kind == "string_type" else "or remove it"
            self.report(part, f"has no value; write one, {fix}")
        elif kind in ("value_error", "assertion_error"):
            if path or not self.misspelt(part):
                self._rejected(part, details["ctx"]["error"])
        else:
            message = details["msg"].replace("Input should be", "must be")
            if not message.startswith("must be"):
                message = f"is not valid: {message}"
            self.report(part, _BY_ERROR_TYPE.get(kind, message))
