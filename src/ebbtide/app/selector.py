"""Keeping busy sockets from holding up the rest of the event loop."""

import itertools
import selectors
from typing import Any

IN_A_TURN = 8
LEAST_SHARE = 8
"""Of a crowd, one in so many is served, since asking costs time for each that is ready."""


class FairSelector(selectors.DefaultSelector):
    """Hands out only the few that were served longest ago. The others stay ready.

    An event takes eight turns of the loop to become a decision. In each of them, asyncio would
    serve every connection of a busy proxy.
    """

    def __init__(self) -> None:
        super().__init__()
        self._turns = itertools.count(1)
        self._served_in: dict[int, int] = {}

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._served_in.pop(key.fd, None)
        return key

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready, turn = super().select(timeout), next(self._turns)
        if len(ready) > IN_A_TURN:
            ready.sort(key=lambda each: self._served_in.get(each[0].fd, 0))
            del ready[max(IN_A_TURN, len(ready) // LEAST_SHARE) :]
        for key, _ in ready:
            self._served_in[key.fd] = turn
        return ready
