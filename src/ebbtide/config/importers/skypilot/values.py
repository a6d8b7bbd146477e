"""How SkyPilot spells numbers, sizes, ports and accelerators."""

import re
from decimal import Decimal
from typing import NamedTuple

from ebbtide.model.units import MAX_COUNT, parse_duration, parse_mebibytes, parse_number

_DECIMAL = r"[0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12}"
_CPUS = re.compile(rf"({_DECIMAL})\+?")
_MEMORY = re.compile(rf"({_DECIMAL}) ?(?:(x)|([kmgtp](?:ib|i|b)?)?\+?)")
_PORTS = re.compile(r" *([0-9]{1,5})(?: *- *([0-9]{1,5}))? *")
# A model or a maker, then an optional size of memory, then an optional count.
_ACCELERATOR = re.compile(rf"(?i)(\w[\w .+-]*(?:: *[0-9]+[mgt]b\+?)?)(?:: *({_DECIMAL}))?")


class Accelerator(NamedTuple):
    name: str
    amount: Decimal

    def __str__(self) -> str:
        return f"{self.name}:{self.amount}"


class MemorySize(NamedTuple):
    mebibytes: int
    per_cpu: bool


def period(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.01:
        raise ValueError("is too short; write at least 0.01")
    return seconds


def rate(text: str) -> float:
    if (value := parse_number(text)) == 0:
        raise ValueError("must be more than 0")
    return value


def cpus(text: str) -> Decimal:
    match = _CPUS.fullmatch(text.strip())
    if not match or not 0 < Decimal(match[1]) <= MAX_COUNT:
        raise ValueError("must be a number of cores, such as 4 or 2+")
    return Decimal(match[1])


def memory(text: str) -> MemorySize:
    match = _MEMORY.fullmatch(text.strip().lower())
    if not match or not (mebibytes := parse_mebibytes(match[1] + (match[3] or "g"))):
        raise ValueError("must be an amount of memory, such as 16, 32+ or 512MB")
    return MemorySize(mebibytes, per_cpu=bool(match[2]))


def port(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text.strip()) or not 1 <= int(text) <= 65535:
        raise ValueError("must be one port, from 1 to 65535")
    return int(text)


def ports(text: str) -> set[int]:
    """Returns the ports. A range gives only its ends, which is enough to tell one from several."""
    found = set()
    for piece in text.split(","):
        match = _PORTS.fullmatch(piece)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= 65535:
            raise ValueError("must be a port from 1 to 65535, or a range such as 8000-8010")
        found |= {first, last}
    return found


def accelerator(text: str) -> Accelerator:
    match = _ACCELERATOR.fullmatch(text.strip()) if len(text) <= 100 else None
    if not match or not 0 < (amount := Decimal(match[2] or 1)) <= MAX_COUNT:
        raise ValueError("must be a name and a count above 0, such as L4 or A100:8")
    return Accelerator(match[1], amount)
