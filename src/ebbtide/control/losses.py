"""Reporting work that may have been lost."""

import logging
from collections import Counter, deque
from typing import NamedTuple

from ebbtide.model.clock import Clock
from ebbtide.model.worker import GroupId
from ebbtide.scaling.losses import Loss, LossCause
from ebbtide.support.text import duration, listing, quoted

log = logging.getLogger(__name__)

LISTED_FOR = 3600.0
"""How long a loss stays among the problems."""
_LISTED = 5
"""The most losses that one pool lists."""


class _Entry(NamedTuple):
    at: float
    text: str


class Losses:
    """Owns the count and the recent list of losses. They outlast a pool that is removed."""

    def __init__(self, clock: Clock) -> None:
        self.counts: Counter[tuple[GroupId, LossCause]] = Counter()
        self._clock = clock
        self._recent: dict[str, deque[_Entry]] = {}

    @property
    def pools(self) -> list[str]:
        return list(self._recent)

    def report(self, group: GroupId, worker: str, loss: Loss, subject: str = "Worker") -> str:
        """Logs, counts and lists the loss. Returns the sentence that describes it."""
        text = f"{subject} {worker} {loss.phrase}"
        if loss.holds:
            text += f" while it held {listing(map(quoted, loss.holds), 3)}"
        text += ", so work may have been lost"
        log.warning("%s", text, extra={"pool": group.pool, "worker": worker})
        self.counts[group, loss.cause] += 1
        recent = self._recent.setdefault(group.pool, deque(maxlen=_LISTED))
        recent.appendleft(_Entry(self._clock.now(), text))
        return text

    def problems(self, pool: str) -> list[str]:
        now = self._clock.now()
        return [
            f"{entry.text} ({duration(now - entry.at)} ago)."
            for entry in self._recent.get(pool, ())
            if now < entry.at + LISTED_FOR
        ]
