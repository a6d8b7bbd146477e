"""Which group has which jobs, kept in step with the ledger and with the pools."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ebbtide.kinds.jobs.crew import Crew
from ebbtide.kinds.jobs.flow import Flow
from ebbtide.kinds.jobs.ledger import Ledger, Line, News
from ebbtide.kinds.jobs.routing import Offer, route
from ebbtide.model.job import DefinitionId
from ebbtide.model.kind import KindContext
from ebbtide.model.worker import GroupId


class Member(NamedTuple):
    offer: Offer
    takes_jobs: bool
    changed: Callable[[str], None]
    """Hears of a group whose demand or holds may have changed."""
    reshaped: Callable[[str], None]
    """Hears, at once, of a group whose evaluators may have to be of another make."""
    flowed: Callable[[str, Flow], None]
    loop: KindContext


class Board:
    def __init__(self, ledger: Ledger) -> None:
        self.members: dict[str, Member] = {}
        self.crews: dict[GroupId, Crew] = {}
        self.routes: dict[DefinitionId, GroupId | str] = {}
        """For each line with unfinished jobs: its group, or why it has none."""
        self._ledger = ledger

    def crew(self, group: GroupId) -> Crew:
        if group not in self.crews:
            self.crews[group] = Crew(self._ledger)
        return self.crews[group]

    def enrol(self, pool: str, member: Member | None) -> None:
        if member:
            self.members[pool] = member
        else:
            self.members.pop(pool, None)
        lines = [self._ledger.lines[id] for id in self.routes]
        self._follow(lines, lines, set())

    def hear(self, news: News) -> None:
        groups = {lessee.group for lessee in news.lessees}
        # A line has no route before its first job, nor after its last.
        before = {line: self.routes.get(line.definition.id) for line in news.flows}
        self._follow(news.lines | news.redefined, news.redefined, groups)
        for line, flow in news.flows.items():
            group = self.routes.get(line.definition.id, before[line])
            if isinstance(group, GroupId) and (member := self.members.get(group.pool)):
                member.flowed(group.name, flow)

    def touch(self, group: GroupId) -> None:
        if crew := self.crews.get(group):
            crew.offer_work()
            if crew.is_empty:
                del self.crews[group]
        if member := self.members.get(group.pool):
            member.changed(group.name)

    def _follow(self, lines: Iterable[Line], anew: Iterable[Line], touched: set[GroupId]) -> None:
        anew, reshaped = set(anew), set()
        offers = [member.offer for member in self.members.values() if member.takes_jobs]
        for line in lines:
            id = line.definition.id
            before = after = self.routes.get(id)
            if not line.is_active:
                after = None
                self.routes.pop(id, None)
            elif before is None or line in anew:
                after = self.routes[id] = route(line.definition, offers)
            if isinstance(before, GroupId):
                touched.add(before)
                if before != after:
                    del self.crews[before].lines[id]
            if isinstance(after, GroupId):
                touched.add(after)
                self.crew(after).lines[id] = line
                if line in anew or before != after:
                    reshaped.add(after)
        # First, so that no job goes to an evaluator that its definition has outdated.
        for group in reshaped:
            self.members[group.pool].reshaped(group.name)
        for group in touched:
            self.touch(group)
