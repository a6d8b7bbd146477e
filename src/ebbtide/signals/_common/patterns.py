"""The regular expressions that users write in rules."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from ebbtide.model.settings import SettingError, Text

_CHARACTERS = r"(?:[^\\()\[\]{}|*+?]|\\.|\[[^\]\\]+\])*+"
_ALTERNATIVE = rf"{_CHARACTERS}(?:[*+?]{_CHARACTERS})?+"
_SIMPLE = re.compile(rf"{_ALTERNATIVE}(?:\|{_ALTERNATIVE})*+", re.DOTALL)


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        raise ValueError(r"is not a regular expression; write one such as mail\..*") from None
    return pattern


Pattern = Annotated[Text, AfterValidator(_pattern)]


def check_patterns(patterns: Iterable[str], key: str) -> None:
    """Refuses, for a `Pool` resource, a pattern with a group or two repeats in one alternative.

    A match cannot be interrupted, so one that backtracks would stop every team's pools.
    """
    if not all(map(_SIMPLE.fullmatch, patterns)):
        message = (
            "has a pattern that is too complex for a Pool resource; write alternatives with "
            "no group and at most one of * + ? each, such as mail-.*|sms"
        )
        raise SettingError(message, key)
