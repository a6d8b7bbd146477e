"""Small pieces of the sentences that users read."""

from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches
from typing import SupportsFloat


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def number(value: float) -> str:
    return f"{value:.12g}"


def amount(value: float) -> str:
    """Two decimals, or three significant digits below 1, and never an exponent."""
    return f"{value:,.2f}" if value >= 1 or not value else f"{Decimal(f'{value:#.3g}'):f}"


def quantity(resource: str, amount: SupportsFloat) -> str:
    """An amount of a resource in the budget, where memory is in mebibytes."""
    value = float(amount)
    if resource != "memory":
        return number(value)
    return f"{number(value / 1024)}g" if value % 256 == 0 else f"{number(value)}m"


def duration(seconds: float) -> str:
    """A duration as the file would spell it, to two units."""
    if seconds < 0.9995:
        return f"{round(max(seconds, 0) * 1000)}ms"
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    whole = round(seconds)
    for size, unit, part_size, part_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            part = whole % size // part_size
            return f"{whole // size}{unit}" + (f"{part}{part_unit}" if part else "")
    return f"{whole}s"


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def quoted(text: str) -> str:
    """Someone's text, shortened, with control characters made visible."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def closest(word: str, choices: Iterable[str], cutoff: float = 0.65) -> str | None:
    """The choice that the word is a slip for, whatever their case."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """What to write in place of a name that is not among the choices."""
    choices = sorted(choices)
    if close := closest(word, choices):
        return f"did you mean {close!r}?"
    return f"choose from {listing(choices, 30)}" if choices else "there are none"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."
