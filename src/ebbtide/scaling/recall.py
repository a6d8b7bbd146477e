"""Taking back drained workers that an outside autoscaler, such as KEDA's HPA, does not remove."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from ebbtide.model.worker import DrainCause, Worker

REMOVAL_TIMEOUT = 60.0
"""How long the autoscaler has to remove the drained workers, from when the last one joined them."""
RECALL_DELAY = 3.0
"""The autoscaler may have just read the lower count, so raising it makes no worker safe at once."""
TRY_AGAIN = 300.0
"""An autoscaler that ignored a count may only have been away."""


class Ignored(NamedTuple):
    """The autoscaler left its count unchanged, so draining below `floor` would be in vain."""

    replicas: int
    desired: int
    floor: int
    until: float


@dataclass(frozen=True, slots=True)
class Recall:
    offered: Mapping[str, float] = field(default_factory=dict)
    """By uid, since when a worker has been offered for removal."""
    recalled: Mapping[str, float] = field(default_factory=dict)
    """By uid, since when the published count has included such a worker again.

    The time is infinite until the fleet has carried out the orders that raise the count.
    """
    ignored: Ignored | None = None

    @property
    def safe_at(self) -> float | None:
        """When the recalled workers may go back to work."""
        since = max(self.recalled.values(), default=math.inf)
        return None if since == math.inf else since + RECALL_DELAY

    @property
    def floor(self) -> int:
        return self.ignored.floor if self.ignored and not self.recalled else 0

    @property
    def times(self) -> list[float | None]:
        deadline = max(self.offered.values()) + REMOVAL_TIMEOUT if self.offered else None
        return [deadline, self.safe_at, self.ignored.until if self.ignored else None]

    def published(self, now: float) -> Self:
        """The fleet has raised its count to include the recalled workers."""
        return replace(self, recalled={uid: min(at, now) for uid, at in self.recalled.items()})

    def completed(self) -> Self:
        """The recalled workers have gone back to work."""
        offered = {uid: at for uid, at in self.offered.items() if uid not in self.recalled}
        return replace(self, offered=offered, recalled={})

    def following(
        self, leaving: Sequence[Worker], now: float, *, replicas: int, desired: int, is_done: bool
    ) -> Self:
        """`is_done` says that the count leaves the autoscaler nobody to remove."""
        offered = {w.instance.uid: self.offered.get(w.instance.uid, now) for w in leaving}
        is_late = not is_done and now >= max(offered.values(), default=now) + REMOVAL_TIMEOUT
        # A worker that has to be replaced is never recalled. Its fleet removes it by name.
        surplus = [w.instance.uid for w in leaving if w.cause is DrainCause.SCALE_IN]
        recalled = {
            uid: self.recalled.get(uid, math.inf)
            for uid in surplus
            if is_done or is_late or uid in self.recalled
        }
        ignored, has_more = self.ignored, any(uid not in self.recalled for uid in surplus)
        if is_late and has_more:
            ignored = Ignored(replicas, desired, desired + len(surplus), now + TRY_AGAIN)
        elif ignored and (has_more or ignored[:2] != (replicas, desired) or now >= ignored.until):
            ignored = None
        return type(self)(offered, recalled, ignored)
