"""Teams, which own pools, events and projects."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, Field

from ebbtide.model.budget import NO_BUDGET, Amounts, BudgetSettings
from ebbtide.model.errors import BadInput
from ebbtide.model.settings import FrozenDict, SettingError, Settings, Text
from ebbtide.model.units import PositiveNumber


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError("must be a namespace: 1 to 63 small letters, digits or '-'")
    return name


class TeamSettings(Settings):
    namespaces: tuple[Annotated[Text, AfterValidator(_namespace)], ...] = ()
    """The Kubernetes namespaces whose `Pool` resources belong to the team."""
    budget: BudgetSettings | None = None
    """The part of the file's `budget` that the team can always get. What it leaves is lent."""
    weight: Annotated[PositiveNumber, Field(ge=0.001, le=10**6)] = 1.0
    """The team's share of what is lent, against the other teams."""

    @property
    def guarantee(self) -> Amounts:
        return self.budget.capacity() if self.budget else NO_BUDGET


class Teams(FrozenDict[str, TeamSettings]):
    """The file's teams, by name."""

    @classmethod
    def checked(cls, teams: Mapping[str, TeamSettings]) -> "Teams":
        owners: dict[str, str] = {}
        for name, team in teams.items():
            for index, namespace in enumerate(team.namespaces):
                if (other := owners.setdefault(namespace, name)) != name:
                    message = f"is also a namespace of team {other!r}; keep it in one team"
                    raise SettingError(message, name, "namespaces", index)
        return cls(teams)

    @cached_property
    def _by_namespace(self) -> Mapping[str, str]:
        return {namespace: name for name, team in self.items() for namespace in team.namespaces}

    def of_namespace(self, namespace: str) -> str:
        """A namespace that no team lists is a team of its own, with the namespace's name."""
        if namespace in self._by_namespace:
            return self._by_namespace[namespace]
        if namespace in self:  # Creating a namespace must not be a way to join a team.
            raise BadInput(
                f"team {namespace} does not list the namespace of the same name; "
                "add it to a team's 'namespaces' in the controller's file"
            )
        return namespace


NO_TEAMS = Teams()
