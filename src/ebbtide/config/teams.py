"""The file's `teams`: whether the pools name them rightly, and their budgets fit the shared one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

from ebbtide.config.checking import Checker
from ebbtide.config.controller import ControllerSettings
from ebbtide.config.tree import Part
from ebbtide.model.budget import amounts_of
from ebbtide.model.kind import PoolSpec
from ebbtide.support.text import closest, listing, quantity


def check_teams(
    settings: ControllerSettings,
    top: Part,
    pools: Sequence[tuple[PoolSpec, Part]],
    checker: Checker,
) -> None:
    for pool, where in pools:
        if pool.team and not settings.teams:
            message = "names a team, but the file has none; add it under 'teams'"
            checker.report(where.find(["team"]), message)
        elif pool.team:
            checker.choice(where.find(["team"]), "team", settings.teams)
        owner = settings.teams.get(pool.team) if pool.team else None
        if owner and not owner.trusted and _shares_the_controllers_rights(pool):
            checker.report(
                where.find(["team"]),
                f"would let {pool.team} run code as the controller's user, who can read the "
                "administrator's token; use the backend kubernetes, or give the team "
                "'trusted: true'",
            )

    capacity = settings.capacity
    guarantees = {name: team.guarantee for name, team in settings.teams.items()}
    for team, guarantee in guarantees.items():
        for resource in [resource for resource in guarantee if resource not in capacity]:
            meant = closest(resource, capacity)
            fix = f"did you mean {meant!r}?" if meant else "add it there"
            message = f"is not in the file's 'budget', of which a team's is a part; {fix}"
            checker.report(top.find(["teams", team, "budget", resource]), message)
    for resource, limit in capacity.items():
        parts = {team: each[resource] for team, each in guarantees.items() if each.get(resource)}
        if (promised := sum(parts.values(), Decimal(0))) > limit:
            who = listing(f"{team} {quantity(resource, part)}" for team, part in parts.items())
            checker.report(
                top.find(["budget", resource]),
                f"is less than the {quantity(resource, promised)} that the teams' budgets "
                f"add up to ({who}); raise it, or lower one of those",
            )
        elif settings.teams:
            certain = dict([*parts.items(), (None, limit - promised)])
            _warn_of_minimums(resource, certain, pools, checker)


def _shares_the_controllers_rights(pool: PoolSpec) -> bool:
    return pool.settings.runs_submitted_code and not pool.backend_settings.isolates_workers


def _warn_of_minimums(
    resource: str,
    certain: Mapping[str | None, Decimal],
    pools: Sequence[tuple[PoolSpec, Part]],
    checker: Checker,
) -> None:
    """Warns at the first pool of each team whose minimums need more than it can always get."""
    needs: dict[str | None, Decimal] = defaultdict(Decimal)
    for pool, where in pools:
        before, has = needs[pool.team], certain.get(pool.team, 0)
        cost = amounts_of(pool.template.profile).get(resource, 0)
        needs[pool.team] += cost * pool.settings.min_replicas
        if before <= has < needs[pool.team]:
            whose = f"team {pool.team} can always get" if pool.team else "the teams' budgets leave"
            checker.problems.warn(
                where.at,
                f"{where.subject} may fall below its 'min_replicas', since {whose} "
                f"only {quantity(resource, has)} {resource}",
            )
