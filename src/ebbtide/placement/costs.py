"""What a shape costs: its imbalance first, and then the vreplicas that are not where they were.

Each term is convex in one count. That makes the whole a min-cost flow, in which a layout is the
best there is once no cycle of moves lowers its cost.
"""

from collections.abc import Collection, Iterable

from ebbtide.placement.shapes import Counts, TenantShape, is_open, zone_of

_IMBALANCE = 1 << 32
_UPSET = 1 << 80


def _by_zone(counts: Counts) -> dict[int, int]:
    zones: dict[int, int] = {}
    for cell, count in counts:
        zones[zone_of(cell)] = zones.get(zone_of(cell), 0) + count
    return zones


class Costs:
    """The cost of moving one shape's vreplicas between cells."""

    def __init__(
        self, shape: TenantShape, open_zones: Collection[int], max_skew: int | None
    ) -> None:
        self.counts, self.origin = dict(shape.counts), dict(shape.origin)
        self._zones = _by_zone(shape.counts)
        self._balances = max_skew is not None
        # A running tenant within its skew is not evened out further, nor unbalanced for another.
        self._band: tuple[int, int] | None = None
        zones = _by_zone(shape.origin)
        if max_skew and zones and sum(zones.values()) == sum(self.counts.values()):
            low = min((zones.get(zone, 0) for zone in open_zones), default=0)
            if max(zones.values()) - low <= max_skew:
                self._band = low, max(zones.values())

    def of_leaving(self, cell: int) -> tuple[int, int]:
        """The cost of taking one vreplica from the cell: to the same zone, and to another."""
        refund = self.counts[cell] > self.origin.get(cell, 0)
        count = self._zones[zone_of(cell)]
        return -refund, self._imbalance(count - 1) - self._imbalance(count) - refund

    def of_arriving(self, zone: int, returns: bool) -> tuple[int, int]:
        """The cost of adding one vreplica to the zone: from the same zone, and from another.
        `returns` says that the vreplica goes back to a cell that it left in this plan.
        """
        move, count = int(not returns), self._zones.get(zone, 0)
        return move, move + self._imbalance(count + 1) - self._imbalance(count)

    def of_changes(self, changes: Iterable[tuple[int, int]]) -> int | None:
        """The cost of adding an amount to each of some distinct cells. None if impossible."""
        cost = 0
        zones: dict[int, int] = {}
        for cell, amount in changes:
            count, origin = self.counts.get(cell, 0), self.origin.get(cell, 0)
            if count + amount < 0 or (count + amount > origin and not is_open(cell)):
                return None
            cost += max(0, count + amount - origin) - max(0, count - origin)
            zones[zone_of(cell)] = zones.get(zone_of(cell), 0) + amount
        for zone, amount in zones.items():
            count = self._zones.get(zone, 0)
            cost += self._imbalance(count + amount) - self._imbalance(count)
        return cost

    def _imbalance(self, count: int) -> int:
        if self._band:
            return _UPSET * max(0, self._band[0] - count, count - self._band[1]) ** 2
        # For a given total, the sum of squares is least where the skew is 1 or less.
        return _IMBALANCE * count * count if self._balances else 0
