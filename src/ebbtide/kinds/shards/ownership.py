"""Which worker has which vreplica, and handing them over. Pure.

The planner says how many of a tenant's vreplicas each worker should have. Here they have numbers,
and each gets to its place in steps that the workers acknowledge.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Vreplica(NamedTuple):
    tenant: str
    number: int


@dataclass(eq=False, slots=True)
class Seat:
    """Owns the vreplicas that one worker has. Versions and epochs come from one counter."""

    name: str
    granted: dict[Vreplica, int] = field(default_factory=dict)
    """Each granted vreplica's epoch, which is the version that first listed it."""
    revoked: dict[Vreplica, int] = field(default_factory=dict)
    """The worker may run each of these until it acknowledges the version that revoked it."""
    version: int = 0
    acknowledged: int = 0
    is_open: bool = False
    """Whether the worker may be given more vreplicas."""
    is_silent: bool = False

    def runs(self, vreplica: Vreplica) -> bool:
        return vreplica in self.granted and self.granted[vreplica] <= self.acknowledged


class Ownership:
    """Owns where each vreplica is and where it should be, and the handoffs between the two."""

    def __init__(self) -> None:
        self.capacity = 0
        self.exclusive = False
        self.epoch = 0
        self.targets: dict[str, list[Seat | None]] = {}
        """For each tenant, where each of its vreplicas should be."""
        self.changed: set[Seat] = set()
        """The seats to store and then send to their workers. The caller empties this set."""
        self._holders: dict[str, dict[int, list[Seat]]] = {}
        self._unsettled: dict[Vreplica, None] = {}
        self._waiting: dict[Seat, dict[Vreplica, None]] = defaultdict(dict)
        """The vreplicas that wait for room on each seat."""

    @property
    def has_work(self) -> bool:
        return bool(self._unsettled)

    def holders(self, tenant: str) -> Mapping[int, list[Seat]]:
        """Returns the seats that may be running each of the tenant's vreplicas, by number."""
        return self._holders.get(tenant, {})

    def restore(self, seat: Seat) -> None:
        for vreplica in (*seat.granted, *seat.revoked):
            self._hold(seat, vreplica)
        self._review(seat)

    def layout(self, tenant: str) -> Counter[Seat]:
        """Counts a tenant's vreplicas by target seat, or by owner where there is no target."""
        targets = self.targets.get(tenant)
        numbers = self.holders(tenant) if targets is None else range(len(targets))
        seats = ((targets and targets[n]) or self._owner(Vreplica(tenant, n)) for n in numbers)
        return Counter(filter(None, seats))

    def aim(self, tenant: str, total: int, layout: Mapping[Seat, int]) -> None:
        """Sets a tenant's targets. Each vreplica stays where it is, if the layout allows."""
        before, left = self.targets.get(tenant, []), Counter(layout)
        targets: list[Seat | None] = [None] * total
        for is_first_choice in (True, False):
            for number in range(total):
                vreplica = Vreplica(tenant, number)
                seat = self._owner(vreplica) if is_first_choice else self._target(vreplica)
                if seat and left[seat] > 0 and targets[number] is None:
                    targets[number] = seat
                    left[seat] -= 1
        free = [number for number, seat in enumerate(targets) if seat is None]
        for number, seat in zip(free, left.elements(), strict=False):
            targets[number] = seat
        self.targets[tenant] = targets
        if not total:
            del self.targets[tenant]
        for number in (*range(total), *self.holders(tenant)):
            self._unsettled[Vreplica(tenant, number)] = None
        if total != len(before):
            self.announce(tenant)

    def announce(self, tenant: str) -> None:
        """Gives the tenant's workers a new version, since its total or its config has changed."""
        for seats in self.holders(tenant).values():
            for seat in seats:
                self.renew(seat)

    def renew(self, seat: Seat) -> int:
        self.epoch += 1
        seat.version = self.epoch
        self.changed.add(seat)
        return self.epoch

    def open(self, seat: Seat) -> None:
        if not seat.is_open:
            seat.is_open = True
            self._review(seat)

    def acknowledge(self, seat: Seat, version: int) -> bool:
        """Records a worker's acknowledgement. Returns whether it is a new one."""
        if not seat.acknowledged < version <= seat.version:
            return False
        seat.acknowledged = version
        self._release(seat, [each for each, since in seat.revoked.items() if since <= version])
        self._review(seat)
        return True

    def give_up_on(self, seat: Seat, *, has_stopped: bool) -> None:
        """Stops waiting for a worker. Unless it has stopped, it keeps its granted vreplicas."""
        seat.is_open, seat.is_silent = False, True
        for vreplica in list(seat.granted) if has_stopped else ():
            self._revoke(seat, vreplica)
        self._release(seat, list(seat.revoked))
        self._review(seat)

    def settle(self, most: int) -> None:
        """Takes the handoff steps that are possible now, for at most `most` vreplicas."""
        while self._unsettled and most:
            vreplica, _ = self._unsettled.popitem()
            self._step(vreplica)
            most -= 1
            if not self._unsettled:
                self._break_cycles()

    def _step(self, vreplica: Vreplica) -> None:
        target = self._target(vreplica)
        holders = self.holders(vreplica.tenant).get(vreplica.number, [])
        owners = [seat for seat in holders if seat is not target and vreplica in seat.granted]
        if target is None:
            # A vreplica with nowhere to go stays on its draining worker, and so holds that worker.
            is_wanted = vreplica.number < len(self.targets.get(vreplica.tenant, ()))
            leaving = [seat for seat in owners if seat.is_open or not is_wanted]
        elif self.exclusive:
            leaving = owners if target.is_open or vreplica in target.granted else []
        else:
            leaving = owners if target.runs(vreplica) else []
        for seat in leaving:
            self._revoke(seat, vreplica)

        if target is None or vreplica in target.granted:
            return
        if not target.is_open or len(target.granted) >= self.capacity:
            self._waiting[target][vreplica] = None
        elif not self.exclusive or all(seat is target for seat in holders):
            target.revoked.pop(vreplica, None)
            target.granted[vreplica] = self.renew(target)
            self._hold(target, vreplica)

    def _break_cycles(self) -> None:
        """Full workers that wait for each other cannot all overlap, so one lets go first."""
        waits_for: dict[Seat, tuple[Seat, Vreplica]] = {}
        for seat in (seat for seat in self._waiting if seat.is_open):
            outgoing = [(t, v) for v in seat.granted if (t := self._target(v)) and t is not seat]
            if outgoing and not any(vreplica in target.granted for target, vreplica in outgoing):
                waits_for[seat] = outgoing[0]
        while waits_for:
            seat, path = next(iter(waits_for)), {}
            while seat in waits_for:
                path[seat] = waits_for.pop(seat)
                seat = path[seat][0]
            if seat in path:
                self._revoke(seat, path[seat][1])

    def _target(self, vreplica: Vreplica) -> Seat | None:
        targets = self.targets.get(vreplica.tenant, ())
        return targets[vreplica.number] if vreplica.number < len(targets) else None

    def _owner(self, vreplica: Vreplica) -> Seat | None:
        seats = self.holders(vreplica.tenant).get(vreplica.number, ())
        owners = (seat for seat in seats if vreplica in seat.granted)
        return max(owners, key=lambda seat: seat.granted[vreplica], default=None)

    def _hold(self, seat: Seat, vreplica: Vreplica) -> None:
        seats = self._holders.setdefault(vreplica.tenant, {}).setdefault(vreplica.number, [])
        if seat not in seats:
            seats.append(seat)

    def _revoke(self, seat: Seat, vreplica: Vreplica) -> None:
        del seat.granted[vreplica]
        seat.revoked[vreplica] = self.renew(seat)
        self._unsettled |= self._waiting.pop(seat, {})
        if seat.is_silent:
            self._release(seat, [vreplica])

    def _release(self, seat: Seat, vreplicas: Iterable[Vreplica]) -> None:
        for vreplica in vreplicas:
            del seat.revoked[vreplica]
            by_number = self._holders[vreplica.tenant]
            by_number[vreplica.number].remove(seat)
            if not by_number[vreplica.number]:
                del by_number[vreplica.number]
            if not by_number:
                del self._holders[vreplica.tenant]
            self._unsettled[vreplica] = None
            self.changed.add(seat)

    def _review(self, seat: Seat) -> None:
        self._unsettled |= dict.fromkeys(seat.granted) | self._waiting.pop(seat, {})
