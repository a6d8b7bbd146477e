"""YAML's events, from libyaml where it can be trusted, and otherwise from ruamel.yaml.

libyaml is twenty times as fast, but it knows only YAML 1.1 and says less about a mistake.
"""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scanner import Scanner

from ebbtide.config import advice
from ebbtide.config.problems import Place, Problems

_BLANKS = re.compile(r"[ \t]*")
_READ_DIFFERENTLY = re.compile(
    r"""
    [\t\u2028\u2029\ufeff]
    | ^%                                       # a directive
    | (?<![^\s\[{,:])[&*][\w-]++[?:%@`]        # libyaml ends an anchor's name early
    """,
    re.MULTILINE | re.VERBOSE,
)


class TooHard(Exception):
    """For libyaml. The text may still be right."""


def quick_events(text: str) -> Iterator[Any]:
    try:
        from yaml import CBaseLoader, YAMLError, parse
    except ImportError:  # PyYAML can be built without libyaml.
        raise TooHard from None
    if _READ_DIFFERENTLY.search(text):
        raise TooHard
    try:
        yield from parse(text, CBaseLoader)
    except (YAMLError, UnicodeError):
        raise TooHard from None


def careful_events(text: str, problems: Problems) -> Iterator[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _TabScanner
    reached = 0
    try:
        for event in yaml.parse(text):
            reached = event.end_mark.index
            yield event
    except Exception as error:  # some escapes and directives raise ValueError or AssertionError
        index, message = advice.for_syntax(error, text, reached)
        problems.stop(Place.of(text, index), message)


def type_of(event: Any) -> str:
    """Such as `ScalarEvent`. Each library has classes of its own, named alike."""
    return type(event).__name__


class _TabScanner(Scanner):
    """YAML forbids tabs only as indentation. The library refuses them at a line's end too."""

    def scan_to_next_token(self) -> None:
        reader = self.reader
        super().scan_to_next_token()
        while reader.peek() == "\t":
            text, start = reader.buffer, reader.pointer
            blanks = _BLANKS.match(text, start)
            end = blanks.end() if blanks else start
            if not text[start - reader.column : start].strip() and text[end] not in "#\n\0{":
                return
            reader.forward(end - start)
            super().scan_to_next_token()
