"""Which teams there are, and which of them owns each pool."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from ebbtide.model.budget import Amounts
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import PoolSpec
from ebbtide.model.source import Listing
from ebbtide.model.team import NO_TEAMS, Teams, namespace_in
from ebbtide.scaling.allocation import Terms, terms_of


class Roster:
    """Owns the teams, and the team of each pool, even of one that is not open."""

    def __init__(self) -> None:
        self.declared = NO_TEAMS
        self.names: Collection[str] = frozenset()
        """The file's teams, and the namespaces that are teams of their own."""
        self.has_namespaces = False
        """Whether any team is on a cluster, so that the cluster's tokens can mean something."""
        self._owners: dict[str, str | None] = {}

    def configure(self, declared: Teams, listing: Listing, running: Iterable[PoolSpec]) -> None:
        self.declared = declared
        kept = filter(None, map(self.as_now_granted, running))
        owners = {spec.name: spec.team for spec in (*kept, *listing.pools.values())}
        for name in listing.errors.keys() - owners.keys():
            # The team of an invalid resource can be told only from its name.
            if namespace := namespace_in(name):
                with contextlib.suppress(BadInput):
                    owners[name] = declared.of_namespace(namespace)
        self._owners |= owners
        self.names = frozenset([*declared, *filter(None, owners.values())])
        self.has_namespaces = any(map(self.namespaces, self.names))

    def as_now_granted(self, spec: PoolSpec) -> PoolSpec | None:
        """A resource's last good settings under the present teams, or None if it must be drained.

        Otherwise a spec that is left broken would keep another team's jobs, events and ports.
        """
        if spec.namespace is None:
            return spec
        try:
            team = self.declared.of_namespace(spec.namespace)
        except BadInput:
            team = None
        if team != spec.team and spec.settings.runs_submitted_code:
            return None
        # A team that has only forgotten to list its namespace loses no other pool by that.
        team = team or spec.team
        for port in spec.settings.ports().values():
            if any(port in each.ports for name, each in self.declared.items() if name != team):
                return None
        if team == spec.team:
            return spec
        return replace(spec, settings=spec.settings.model_copy(update={"team": team}))

    def owner(self, pool: str) -> str | None:
        return self._owners.get(pool)

    def namespaces(self, team: str) -> Collection[str]:
        if team in self.declared:
            return self.declared[team].namespaces
        return [team] if self.declared.of_namespace(team) == team else []

    def guarantee(self, team: str) -> Amounts:
        return self.declared.settings_of(team).guarantee

    def terms(self) -> Mapping[str, Terms]:
        return terms_of(self._owners, self.declared)
