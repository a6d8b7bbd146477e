"""The `cron` rule's settings."""

import re
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated, Self
from zoneinfo import available_timezones

from croniter import CroniterError, croniter
from pydantic import AfterValidator, ValidationInfo, field_validator, model_validator

from ebbtide.model.signal import Rule
from ebbtide.model.text import closest
from ebbtide.model.units import Count, check_maximum

_ALIASES = {"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}
_EXAMPLE = "write minute, hour, day, month and weekday, such as '0 9 * * 1-5'"


@lru_cache(maxsize=1024)
def _expression(text: str) -> str:
    fields = text.lower().split()
    text = " ".join(fields)
    # Libraries disagree about where a sixth field goes.
    if text not in _ALIASES and len(fields) != 5:
        raise ValueError(f"must have five fields, not {len(fields)}; {_EXAMPLE}")
    # croniter's random and hashed fields would fire at another time after each restart.
    if len(text) > 500 or re.search(r"\b[rh]\b", text) or not croniter.is_valid(text):
        raise ValueError(f"is not a cron expression; {_EXAMPLE}")
    try:
        croniter(text, datetime.fromisoformat("2000-01-01")).get_next()
    except CroniterError:
        raise ValueError("never fires; write a date that exists") from None
    return text


@cache
def _zones() -> frozenset[str]:
    # `localtime` is another zone on each machine.
    return frozenset(available_timezones() - {"localtime"})


def _zone(name: str) -> str:
    # Not by opening it: a disk that ignores case would accept a name that fails on the server.
    if name in _zones():
        return name
    city = f"/{name.lower().replace(' ', '_')}"
    close = min((zone for zone in _zones() if zone.lower().endswith(city)), default=None)
    close = close or closest(name, sorted(_zones()))
    advice = f"did you mean {close!r}?" if close else "write one such as Europe/Berlin"
    raise ValueError(f"is not a known time zone; {advice}")


_Expression = Annotated[str, AfterValidator(_expression)]


class CronRule(Rule):
    """Replaces the pool's bounds on a schedule."""

    start: _Expression
    """When the rule becomes active."""
    end: _Expression | None = None
    """When it ends. Without it, the rule lasts until another rule without an end fires."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """An IANA zone, such as Europe/Berlin."""
    min_replicas: Count | None = None
    """The pool's minimum while the rule is active."""
    max_replicas: Count | None = None
    """The pool's maximum while the rule is active. 0 forces the pool to zero."""

    _ordered = field_validator("max_replicas")(check_maximum)

    @field_validator("end")
    @classmethod
    def _edges_differ(cls, end: str | None, info: ValidationInfo) -> str | None:
        start = info.data.get("start")
        if start and end and croniter.expand(start) == croniter.expand(end):
            raise ValueError("is the same as 'start', so the rule is never active; change one")
        return end

    @model_validator(mode="after")
    def _sets_a_bound(self) -> Self:
        if self.min_replicas is None and self.max_replicas is None:
            raise ValueError("changes nothing; add 'min_replicas' or 'max_replicas'")
        return self
