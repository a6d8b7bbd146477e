"""The counts that were wanted recently, for the delays."""

from dataclasses import dataclass
from typing import NamedTuple, Self


class _Past(NamedTuple):
    replicas: int
    until: float
    """When this count stopped being wanted."""


@dataclass(frozen=True, slots=True)
class RecentCounts:
    """Keeps only the counts that could still become a window's extreme.

    A count that was followed by a higher one can never be the highest again. So `peaks` falls
    and `troughs` rises with time, and neither has two entries for one count.
    """

    wanted: int = 0
    peaks: tuple[_Past, ...] = ()
    troughs: tuple[_Past, ...] = ()

    def record(self, wanted: int, now: float, upscale_delay: float, downscale_delay: float) -> Self:
        last = _Past(self.wanted, now)
        return type(self)(
            wanted,
            tuple(
                past
                for past in (*self.peaks, last)
                if past.replicas > wanted and past.until + downscale_delay > now
            ),
            tuple(
                past
                for past in (*self.troughs, last)
                if past.replicas < wanted and past.until + upscale_delay > now
            ),
        )

    @property
    def highest(self) -> int:
        return self.peaks[0].replicas if self.peaks else self.wanted

    @property
    def lowest(self) -> int:
        return self.troughs[0].replicas if self.troughs else self.wanted
