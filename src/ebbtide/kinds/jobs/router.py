"""Which group has which jobs, kept in step with the ledger and with the pools."""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from ebbtide.kinds.jobs.group import JobGroup
from ebbtide.kinds.jobs.ledger import DefinitionQueue, Flow, Ledger, LedgerUpdate
from ebbtide.kinds.jobs.settings import JobsSettings, slots
from ebbtide.kinds.jobs.values import Definition, DefinitionId, application_name
from ebbtide.model.kind import KindContext
from ebbtide.model.profile import InvalidProfile, Profile
from ebbtide.model.worker import DEFAULT_GROUP, GroupId, Worker
from ebbtide.support.text import listing, quoted


class Offer(NamedTuple):
    """What a pool can run."""

    pool: str
    settings: JobsSettings
    profile: Profile | None
    profiles: Mapping[str, Profile]

    def profile_for(self, definition: Definition) -> Profile | None:
        """Raises `InvalidProfile` if a task-only profile does not fit the pool's executor."""
        wanted = definition.profile
        profile = self.profiles.get(wanted) if isinstance(wanted, str) else wanted
        if profile is None:
            return None if wanted else self.profile
        # Evaluators that all definitions share have the pool's profile, even if that is none.
        fallback = self.profiles.get(DEFAULT_GROUP) if self.settings.is_per_definition else None
        return profile.resolve(self.profile or fallback)


def route(definition: Definition, offers: Iterable[Offer]) -> GroupId | str:
    """Returns the one group for these jobs, so none counts twice, or why no group fits."""
    team, offers, refusals = definition.id.team, list(offers), []
    for offer in sorted(
        (each for each in offers if each.settings.team == team), key=_most_specific_first
    ):
        if (refusal := _refusal(definition, offer)) is None:
            per_definition = offer.settings.is_per_definition
            return GroupId(offer.pool, str(definition.id) if per_definition else DEFAULT_GROUP)
        refusals.append(f"{offer.pool} {refusal}")
    if refusals:
        return f"no pool can run it: {listing(refusals, 5)}"
    if team:
        advice = "give it one, or submit the jobs again for another team"
        return f"no pool can run it: team {team} has none of kind jobs; {advice}"
    if offers:
        return "no pool can run it: each belongs to a team, so submit it with --team"
    return "no pool can run it: the file has none of kind jobs"


def _most_specific_first(offer: Offer) -> tuple[bool, bool, bool, str]:
    settings = offer.settings
    any_version = ":" not in (settings.application or "")
    return settings.is_per_definition, any_version, settings.applications is None, offer.pool


def _refusal(definition: Definition, offer: Offer) -> str | None:
    settings, needed = offer.settings, definition.applications
    own = [settings.application] if settings.application else []
    if own and not any(_meets(own[0], each) for each in needed):
        return f"serves only {own[0]}"
    for each in needed if settings.applications is not None else ():
        if not any(_meets(had, each) for had in (*own, *(settings.applications or ()))):
            return f"does not have {each}"
    try:
        profile = offer.profile_for(definition)
    except InvalidProfile as error:
        return f"has no executor for it, since {error}"
    if isinstance(definition.profile, str) and profile is None:
        return f"knows no profile {quoted(definition.profile)}"
    if settings.is_per_definition:
        return None
    if definition.image and settings.image not in (None, definition.image):
        return "has another image"
    has = _for_one_task(offer.profile)
    short = [name for name, amount in _for_one_task(profile).items() if amount > has.get(name, 0)]
    return f"has too little {listing(short)} for each job" if short else None


def _meets(had: str, needed: str) -> bool:
    """Whether two applications match. A name without a version matches any version."""
    return had in (needed, application_name(needed)) or needed == application_name(had)


def _for_one_task(profile: Profile | None) -> dict[str, Fraction]:
    executor, task = (profile or Profile()).executor, (profile or Profile()).task
    amounts = {name: Fraction(each.amount) for name, each in executor.resources.items()}
    amounts |= {"cpu": Fraction(executor.cores or 1), "memory": Fraction(executor.memory or 0)}
    shares = {name: amount / slots(profile) for name, amount in amounts.items()}
    return shares | {name: Fraction(amount) for name, amount in task.resources.items()}


class JobsPool(NamedTuple):
    """A pool, as the queue that all of them share knows it."""

    offer: Offer
    takes_jobs: bool
    changed: Callable[[str], None]
    """Called with a group whose demand or holds may have changed."""
    update_template: Callable[[str], None]
    """Called at once with a group whose evaluators may need another image or profile."""
    record_flow: Callable[[str, Flow], None]
    start_time: Callable[[], float]
    """Returns how long the pool's evaluators have lately taken until they asked for a job."""
    context: KindContext


class Router:
    """Owns the groups of all jobs pools, and which of them serves each task definition."""

    def __init__(self, ledger: Ledger) -> None:
        self.pools: dict[str, JobsPool] = {}
        self.groups: dict[GroupId, JobGroup] = {}
        self.routes: dict[DefinitionId, GroupId | str] = {}
        """For each queue with unfinished jobs: its group, or why it has none."""
        self._ledger = ledger
        self._homes: dict[DefinitionId, GroupId | str] = {}
        """The route that each task definition would get, for those that have been asked about."""

    def group(self, group: GroupId) -> JobGroup:
        if group not in self.groups:
            self.groups[group] = JobGroup(self._ledger, partial(self._workers, group))
        return self.groups[group]

    def belongs_to(self, definition: Definition, pool: str) -> bool:
        """Whether the pool runs these jobs. Jobs that no pool can run belong to every pool."""
        if definition.id not in self._homes:
            offers = (each.offer for each in self.pools.values() if each.takes_jobs)
            self._homes[definition.id] = route(definition, offers)
        return isinstance(home := self._homes[definition.id], str) or home.pool == pool

    def set_pool(self, name: str, pool: JobsPool | None) -> None:
        self._homes.clear()
        if pool:
            self.pools[name] = pool
        else:
            self.pools.pop(name, None)
        queues = [self._ledger.queues[id] for id in self.routes]
        self._follow(queues, queues, set())

    def on_update(self, update: LedgerUpdate) -> None:
        if update.redefined:
            self._homes.clear()
        groups = {holder.group for holder in update.holders}
        # A queue has no route before its first job, nor after its last.
        before = {queue: self.routes.get(queue.definition.id) for queue in update.flows}
        self._follow(update.queues | update.redefined, update.redefined, groups)
        for queue, flow in update.flows.items():
            group = self.routes.get(queue.definition.id, before[queue])
            if isinstance(group, GroupId) and (pool := self.pools.get(group.pool)):
                pool.record_flow(group.name, flow)

    def touch(self, group: GroupId) -> None:
        """Handles a change to a group's jobs or evaluators, and forgets the group if empty."""
        if job_group := self.groups.get(group):
            job_group.offer_work()
            if job_group.is_empty:
                del self.groups[group]
        if pool := self.pools.get(group.pool):
            pool.changed(group.name)

    def _workers(self, group: GroupId) -> Mapping[str, Worker]:
        pool = self.pools.get(group.pool)
        return pool.context.workers(group.name) if pool else {}

    def _follow(
        self,
        queues: Iterable[DefinitionQueue],
        to_reroute: Iterable[DefinitionQueue],
        touched: set[GroupId],
    ) -> None:
        to_reroute, outdated = set(to_reroute), set()
        offers = [pool.offer for pool in self.pools.values() if pool.takes_jobs]
        for queue in queues:
            id = queue.definition.id
            before = after = self.routes.get(id)
            if not queue.is_active:
                after = None
                self.routes.pop(id, None)
            elif before is None or queue in to_reroute:
                after = self.routes[id] = route(queue.definition, offers)
            if isinstance(before, GroupId):
                touched.add(before)
                if before != after:
                    del self.groups[before].queues[id]
            if isinstance(after, GroupId):
                touched.add(after)
                self.group(after).queues[id] = queue
                if queue in to_reroute or before != after:
                    outdated.add(after)
        # Update templates before offering work, or a job could go to an outdated evaluator.
        for group in outdated:
            self.pools[group.pool].update_template(group.name)
        for group in touched:
            self.touch(group)
