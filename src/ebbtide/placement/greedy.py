"""Adding and removing one tenant's vreplicas, each where the policy likes best."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from ebbtide.placement.criteria import Criteria
from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, TenantState
from ebbtide.placement.offers import Shelf
from ebbtide.placement.scoring import WEIGHT, Selector
from ebbtide.placement.table import Ints

_DOMAINS = tuple(Domain)


def _steps(criteria: Criteria) -> list[int]:
    return [criteria.spread.get(domain, 0) * WEIGHT for domain in _DOMAINS]


def shrink(layout: PoolLayout, share: TenantState, count: int, among: Iterable[int]) -> None:
    pool, view = layout.pool, layout.pool.views[share.selector]
    among = list(among)
    for spared in (False, True):
        prices = sorted(view.removal_price[w] for w in among if (w in view.spared) == spared)
        if not count or not prices:
            continue
        # Count down from the total, so that the fullest domain is the cheapest to remove from.
        held = [
            {key: share.total + 1 - n for key, n in layout.counts(share, domain).items()}
            for domain in _DOMAINS
        ]
        shelf = Shelf(pool.topology, prices)
        offers = shelf.offers(_steps(pool.removing), held, share.placed.__getitem__)
        picks = Counter(islice(offers, count))
        layout.remove(share, picks)
        count -= picks.total()


class Filler:
    """Places vreplicas greedily, and owns the shelves of workers that still have room. Make a new
    one after freeing a slot, since it never looks at a full worker again.
    """

    def __init__(self, layout: PoolLayout, cells: Ints | None = None) -> None:
        self._layout = layout
        self._pool = layout.pool
        self._cells = cells
        self._steps = _steps(layout.pool.adding)
        self._shelves: dict[tuple[Selector, int, int | None], Shelf] = {}
        self._shelved: dict[int, list[tuple[int, Shelf]]] = {}
        self._most_room_asked = 1

    def grow(self, share: TenantState, count: int, cell: int | None = None) -> None:
        """Places as many as fit. With a cell, only on its workers."""
        limit = self._layout.limit(share)
        if len(share.placed) + count <= limit:
            self._take(share, count, self._shelf(share.selector, 1, cell))
            return
        goal = share.total + count
        while share.total < goal and len(share.placed) < limit:
            if not self._take(share, goal - share.total, self._roomy(share, goal)):
                break
        self.top_up(share, goal - share.total)

    def top_up(self, share: TenantState, count: int) -> None:
        """Uses only the workers that the tenant is on."""
        if count and (own := self._own(share)):
            price = self._pool.views[share.selector].price
            self._take(share, count, Shelf(self._pool.topology, sorted(price[w] for w in own)))

    def _own(self, share: TenantState) -> list[int]:
        room = self._layout.room
        return [w for w in share.placed if room[w] > 0 and self._pool.is_schedulable(w)]

    def _roomy(self, share: TenantState, goal: int) -> Shelf:
        """The workers with enough room for a tenant that may use only a few more of them."""
        layout = self._layout
        lack = goal - share.total - sum(layout.room[worker] for worker in self._own(share))
        choices = layout.limit(share) - len(share.placed)
        zones = len(self._pool.reach(share.selector).zones)
        if Domain.ZONE in self._pool.adding.max_skew and choices > zones > 0:
            choices -= choices % zones  # The zones with fewest workers still need their part.
        least = max(1, -(-lack // choices))
        # Round up, or each size would get a shelf of its own.
        grain = 1 << max(0, least.bit_length() - 4)
        shelf = self._shelf(share.selector, least + -least % grain, None)
        if shelf.price or least == 1:
            return shelf
        most = layout.open_room()[self._pool.views[share.selector].workers].max(initial=1)
        return self._shelf(share.selector, int(most), None)

    def _shelf(self, selector: Selector, least: int, cell: int | None) -> Shelf:
        """The shelf of workers with at least `least` free slots."""
        key = selector, least, cell
        if key not in self._shelves:
            view = self._pool.views[selector]
            fit = self._layout.open_room()[view.workers] >= least
            if self._cells is not None:
                fit &= self._cells[view.workers] == cell
            shelf = self._shelves[key] = Shelf(self._pool.topology, view.prices[fit].tolist())
            entry = least, shelf
            for worker in shelf.price:
                self._shelved.setdefault(worker, []).append(entry)
            self._most_room_asked = max(self._most_room_asked, least)
        return self._shelves[key]

    def _take(self, share: TenantState, count: int, shelf: Shelf) -> int:
        layout, room, taken = self._layout, self._layout.room, 0
        while taken < count and shelf.price and (picks := self._pick(share, count - taken, shelf)):
            layout.add(share, picks)
            taken += sum(picks.values())
            for worker in picks:
                if room[worker] < self._most_room_asked:
                    self._unshelve(worker, shelf)
        return taken

    def _unshelve(self, worker: int, current: Shelf) -> None:
        room = self._layout.room[worker]
        for least, shelf in [(1, current), *self._shelved.get(worker, ())]:
            if room < least:
                shelf.discard(worker)

    def _pick(self, share: TenantState, count: int, shelf: Shelf) -> Mapping[int, int]:
        """Chooses up to `count` slots, and stops early where a limit changes what is on offer."""
        layout, placed = self._layout, share.placed
        held = [layout.counts(share, domain) for domain in _DOMAINS] if placed else [placed] * 3
        choices = layout.limit(share) - len(placed)
        max_skew = self._pool.adding.limits.worker_skew
        if max_skew is None and count <= choices:
            return Counter(islice(shelf.offers(self._steps, held, layout.room.__getitem__), count))

        floor, laggards = _floor(placed, shelf)
        ceiling = share.wanted if max_skew is None else floor + max_skew

        def slots(worker: int) -> int:
            return max(0, min(layout.room[worker], ceiling - placed.get(worker, 0)))

        picks: dict[int, int] = {}
        for worker in islice(shelf.offers(self._steps, held, slots), count):
            if worker not in picks:
                choices -= worker not in placed
                if choices < 0:
                    break
                laggards -= placed.get(worker, 0) == floor
            picks[worker] = picks.get(worker, 0) + 1
            if max_skew and not laggards:
                break
        return picks


def _floor(placed: Mapping[int, int], shelf: Shelf) -> tuple[int, int]:
    """The tenant's lowest count on a worker with room, and how many such workers have it."""
    counts = [count for worker, count in placed.items() if worker in shelf.price]
    if len(counts) < len(shelf.price):
        return 0, len(shelf.price) - len(counts)
    return min(counts), counts.count(min(counts))
