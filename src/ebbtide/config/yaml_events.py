"""Parses YAML and JSON into events, with libyaml.

libyaml knows YAML 1.1. The few things that JSON and YAML 1.2 add are respelt for it, with
stand-ins of the same length so that no position moves, and are put back in the values.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import yaml

from ebbtide.config import advice
from ebbtide.config.problems import Place, Problems

# Unicode sets these code points aside for a program's own use, and `decode` refuses them.
_BACKSLASH, _COLON, _TAB = "\ufdd0", "\ufdd1", "\ufdd2"
_ORIGINALS = str.maketrans(_BACKSLASH + _COLON + _TAB, "\\:\t")
# JSON escapes an emoji as two halves.
_ESCAPED_HALF = re.compile(r"(\\(?<!\\\\)(?:\\\\)*+)(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")
# Inside brackets a value may begin or end with a colon, as in [serve, :80, backup:].
_OUTER_COLON = re.compile(r"([\[{,]\s*+|:\s++):(?=[^\s,\[\]{}])|:(?<=[\w/]:)(?=[,?\]}])")
# A block of text may begin with a tab.
_FIRST_TAB = re.compile(r"(\|[-+]?\n(?: *+\n)*+ ++)\t")
_HALF = re.compile(_BACKSLASH + "u(....)")
_TABS = re.compile(
    r"""
      (?P<block>[|>][-+0-9]*+[ \t]*+(?:\#.*)?\n(?:\ *+\n)*+(\ ++).*+(?:\n(?:\2.*+|\ *+$))*+)
      (?P<below_block>\n\ *+\t(?=[ \t]*+(?:\#|$)))?
    | ^[ \t]++(?=[\#{}\],]|$) | ^\ *+(?:-[ \t]++)++
    """,
    re.VERBOSE | re.MULTILINE,
)
_ANCHOR = re.compile(r"([&*])(?<![^\s\[{,:].)([\w.:/?@+$=-]*[\w.?@+$-])")


class YamlEvents:
    """Owns a text and its respelling. Each iteration parses it from the start."""

    def __init__(self, text: str, problems: Problems) -> None:
        self._text, self._problems = text, problems
        new_names = _plain_anchor_names(text)
        self._old_names = {new: old for old, new in new_names.items()}
        self._respelt = _respelt(_renamed(text, new_names))

    def __iter__(self) -> Iterator[Any]:
        is_respelt = self._respelt != self._text
        try:
            for event in yaml.parse(self._respelt, yaml.CBaseLoader):
                if is_respelt and isinstance(event, yaml.ScalarEvent):
                    value = _renamed(event.value, self._old_names)
                    event.value = value if value.isascii() else _restored(value, event.style)
                yield event
        except yaml.MarkedYAMLError as error:
            index, message = advice.for_syntax(error, self._text)
            self._problems.stop(Place.of(self._text, index), message)


def _respelt(text: str) -> str:
    text = _ESCAPED_HALF.sub(lambda match: match[0][:-1] + _BACKSLASH, text)
    text = _FIRST_TAB.sub(rf"\1{_TAB}", _OUTER_COLON.sub(rf"\1{_COLON}", text))
    return _TABS.sub(_without_tabs, text) if "\t" in text else text


def _without_tabs(match: re.Match[str]) -> str:
    """A tab that indents nothing becomes a space. Those in a block of text are part of it."""
    if not match["block"]:
        return match[0].replace("\t", " ")
    # Spaces could make the line below a block part of it, so that line becomes a comment.
    return match["block"] + (match["below_block"] or "").replace("\t", "#")


def _restored(value: str, style: str | None) -> str:
    if style == '"':
        value = _HALF.sub(lambda half: chr(int(half[1], 16)), value)
    return value.translate(_ORIGINALS)


def _plain_anchor_names(text: str) -> dict[str, str]:
    """Finds a stand-in for each anchor whose name has more than letters, digits, `-` and `_`."""
    found = {match.groups() for match in _ANCHOR.finditer(text)}
    taken = {name for _, name in found}
    odd = {name for sign, name in found if sign == "&" and re.search(r"(?a)[^\w-]", name)}
    numbers = count()
    return {
        name: next(new for n in numbers if (new := f"{n:z>{len(name)}x}") not in taken)
        for name in sorted(odd, key=len)
    }


def _renamed(text: str, names: dict[str, str]) -> str:
    if not names:
        return text
    return _ANCHOR.sub(lambda match: match[1] + names.get(match[2], match[2]), text)
