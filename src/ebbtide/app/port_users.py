"""Which `Pool` resources may have the ports and the routes that they ask for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ebbtide.model.abilities import entrance_of
from ebbtide.model.kind import PoolSpec


class PortUsers:
    """Owns the list of the pools on each port, for one pass over the resources.

    A route stays with the pool that has it, whatever an older resource is changed to. Only the
    controller's file can take it away.
    """

    def __init__(self, running: Iterable[PoolSpec], of_the_file: Mapping[str, PoolSpec]) -> None:
        self._users: dict[int, dict[str, PoolSpec]] = defaultdict(dict)
        self._of_the_file: dict[int, dict[str, PoolSpec]] = defaultdict(dict)
        for spec in running:
            _add(self._users, spec)
        for spec in of_the_file.values():
            _add(self._users, spec)
            _add(self._of_the_file, spec)

    def admit(self, spec: PoolSpec) -> str | None:
        """Adds a resource's pool, or returns why it cannot have its port."""
        for port in spec.settings.ports().values():
            # Comparing every pool with every other, at each event, would stall the controller.
            known = self._users[port].get(spec.name)
            is_settled = known is spec or (known is not None and _claim(known) == _claim(spec))
            rivals = (self._of_the_file if is_settled else self._users)[port]
            for other in rivals.values():
                if other.name != spec.name and (refusal := _refusal(spec, other, port)):
                    return refusal
        _add(self._users, spec)
        return None


def _add(users: dict[int, dict[str, PoolSpec]], spec: PoolSpec) -> None:
    for port in spec.settings.ports().values():
        users[port][spec.name] = spec


def _claim(spec: PoolSpec) -> object:
    return spec.team, entrance_of(spec.settings)


def _refusal(spec: PoolSpec, other: PoolSpec, port: int) -> str | None:
    ours, theirs = entrance_of(spec.settings), entrance_of(other.settings)
    # A narrower route takes requests from a wider one, so two teams never share a port.
    if other.team != spec.team or not (ours and theirs):
        return f"port {port} is in use by pool {other.name}; choose another"
    clash = ours.clash({other.name: theirs})
    return clash and f"it {clash}"
