"""Which pool runs a task definition's jobs. Pure."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from ebbtide.kinds.jobs.settings import JobsSettings, slots
from ebbtide.kinds.jobs.values import Definition, application_name
from ebbtide.model.profile import Profile
from ebbtide.model.worker import DEFAULT_GROUP, GroupId
from ebbtide.support.text import listing, quoted


class Offer(NamedTuple):
    """What a pool can run."""

    pool: str
    settings: JobsSettings
    profile: Profile | None
    profiles: Mapping[str, Profile]

    def profile_for(self, definition: Definition) -> Profile | None:
        if isinstance(wanted := definition.profile, str):
            return self.profiles.get(wanted)
        return wanted or self.profile


def route(definition: Definition, offers: Iterable[Offer]) -> GroupId | str:
    """Returns the one group for these jobs, so none counts twice, or why no group fits."""
    team, offers, refusals = definition.id.team, list(offers), []
    for offer in sorted(
        (each for each in offers if each.settings.team == team), key=_the_choosiest_first
    ):
        if (refusal := _refusal(definition, offer)) is None:
            per_definition = offer.settings.is_per_definition
            return GroupId(offer.pool, str(definition.id) if per_definition else DEFAULT_GROUP)
        refusals.append(f"{offer.pool} {refusal}")
    if refusals:
        return f"no pool can run it: {listing(refusals, 5)}"
    if team:
        return f"no pool can run it: team {team} has none of kind jobs"
    if offers:
        return "no pool can run it: each belongs to a team, so submit it with --team"
    return "no pool can run it: the file has none of kind jobs"


def _the_choosiest_first(offer: Offer) -> tuple[bool, bool, bool, str]:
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
    profile = offer.profile_for(definition)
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
