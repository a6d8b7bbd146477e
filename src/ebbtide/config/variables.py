"""Filling in `${NAME}` and `${NAME:-default}`, and noting the secrets that pass by."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from ebbtide.config.problems import Problems
from ebbtide.config.syntax import MAX_CHARACTERS
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar
from ebbtide.model.credentials import SecretRef
from ebbtide.support.secrets import secrets_in
from ebbtide.support.text import closest

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
_REFERENCE = re.compile(
    rf"\$\$\{{|\$\{{(?:(?P<name>{VARIABLE_NAME})(?::-(?P<default>(?:(?!\$\{{)[^}}])*+))?\}})?"
)
_SHELL_VARIABLE = re.compile(rf"\$\{{?({VARIABLE_NAME})")
_REFERENCE_KEYS = SecretRef.model_fields.keys()
_UNDECODED = re.compile("[\ud800-\udfff]")
_MALFORMED = "'${' does not start a variable; write ${NAME} or ${NAME:-default}, or $${ for '${'"


class Variables:
    """Fills variables into parsed values, so the structure cannot change. Limits the size added."""

    def __init__(
        self,
        environment: Mapping[str, str],
        problems: Problems,
        unfilled: Collection[str] = ("run",),
    ) -> None:
        self._unfilled = unfilled
        self._environment = environment
        self._problems = problems
        self._characters = 0

    def fill(self, node: Node, key: str = "", for_shell: bool = False) -> Node:
        if isinstance(node, Items):
            return Items(node.at, [self.fill(item, key, for_shell) for item in node.items])
        if isinstance(node, Map):
            # In {secret: NAME, key: KEY} nothing is secret, and errors must be able to name it.
            names_one = "key" in node.entries and node.entries.keys() <= _REFERENCE_KEYS
            entries = {}
            for name, (at, value) in node.entries.items():
                is_shells = for_shell or name in self._unfilled
                entries[name] = MapEntry(at, self.fill(value, "" if names_one else name, is_shells))
            return Map(node.at, entries)
        if node.text is None:
            return node
        if for_shell:
            # The shell fills these in, and the command may print them.
            for name in _SHELL_VARIABLE.findall(node.text):
                self._note(name, self._environment.get(name))
        elif "${" in node.text:
            node = self._fill_text(node, node.text)
        if not node.reported:
            self._note(key, node.text)
        return node

    def _note(self, name: str, value: str | None) -> None:
        if value:
            self._problems.secrets |= secrets_in(name, value)

    def _fill_text(self, node: Scalar, text: str) -> Scalar:
        names: dict[str, None] = {}
        failed = False

        def substitute(match: re.Match[str]) -> str:
            nonlocal failed
            if match[0] == "$${":
                return "${"
            try:
                value = self._value(match["name"], match["default"])
            except ValueError as error:
                self._problems.add(node.at, str(error))
                failed = True
                return ""
            names[match["name"]] = None
            self._characters += len(value)
            if self._characters > MAX_CHARACTERS:
                message = f"variables add more than {MAX_CHARACTERS >> 20} MiB; use shorter ones"
                self._problems.stop(node.at, message)
            return value

        filled = _REFERENCE.sub(substitute, text)
        return replace(node, text=filled, variables=tuple(names), reported=failed)

    def _value(self, name: str | None, default: str | None) -> str:
        if name is None:
            raise ValueError(_MALFORMED)
        value = self._environment.get(name)
        if not value and default is not None:
            value = default
        if value is None:
            name = name[:100]
            close = closest(name, self._environment, cutoff=0.85)
            fix = f"did you mean {close}?" if close else f"set it, or write ${{{name}:-default}}"
            raise ValueError(f"the variable {name} is not set; {fix}")
        if _UNDECODED.search(value):
            raise ValueError(f"the variable {name} is not UTF-8 text; set it again")
        self._note(name, value)
        return value
