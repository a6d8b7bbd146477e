"""A decision in sentences. Each is made from the decision's data, and never edited afterwards."""

from datetime import UTC, datetime
from typing import NamedTuple

from ebbtide.model.decision import Adjustment, Bounds, Decision, Demand, Limit, Proposal
from ebbtide.model.reading import Unavailable
from ebbtide.support.text import duration, listing, number, plural


class Wording(NamedTuple):
    """What is counted, and the keys that bound the count."""

    noun: str
    minimum: str
    maximum: str


OF_A_POOL = Wording("worker", "min_replicas", "max_replicas")

_SENTENCES = {
    Limit.ON_OFF: "It scales all or nothing, which raises {before} to {after}.",
    Limit.SPARE_REPLICAS: "spare_replicas raises {before} to {after}.",
    Limit.UNAVAILABLE: "While a reading is unavailable, the count is kept at {after}.",
    Limit.UPSCALE_DELAY: "upscale_delay holds the count at {after} instead of {before}{wait}.",
    Limit.DOWNSCALE_DELAY: "downscale_delay holds the count at {after} instead of {before}{wait}.",
    Limit.STEP_INTERVAL: "step_interval holds the count at {after} instead of {before}{wait}.",
    Limit.MAX_UPSCALE_STEP: "max_upscale_step allows {after} instead of {before}{wait}.",
    Limit.MAX_DOWNSCALE_STEP: "max_downscale_step allows {after} instead of {before}{wait}.",
    Limit.MIN_REPLICAS: "{minimum} raises {before} to {after}.",
    Limit.MAX_REPLICAS: "{maximum} lowers {before} to {after}.",
    Limit.PAUSE: "An operator paused the pool at {after}; otherwise it would be {before}.",
    Limit.OVERRIDE: "An operator set the count to {after}; otherwise it would be {before}.",
    Limit.REMOVED: "This group is no longer needed, so it goes to 0.",
    Limit.SHUTDOWN: "The controller is shutting down, so it goes to 0.",
    Limit.SHARE: "Its share of the pool's workers is {after}, instead of {before}.",
    Limit.BUDGET: "The budget allows {after} instead of {before}.",
    Limit.DEVICES: "Its share of this machine's devices allows {after} instead of {before}.",
}
_NO_PROPOSAL = "No rule proposes a count."


def reasons(decision: Decision, now: float, wording: Wording = OF_A_POOL) -> list[str]:
    if any(step.limit is Limit.REMOVED for step in decision.adjustments):
        return [_SENTENCES[Limit.REMOVED]]
    sentences = [_proposal(proposal, wording.noun) for proposal in decision.proposals]
    if demand := decision.demand:
        learnt = f"It has learnt that {demand.learnt}. " if demand.learnt else ""
        sentences.append(learnt + _demand(demand, wording.noun))
    if not sentences:
        sentences.append(_NO_PROPOSAL)
    elif len(sentences) > 1 and decision.winner:
        sentences.append(f"The largest is {decision.wanted}, from {decision.winner}.")
    sentences += _schedule(decision.bounds)
    sentences += [_adjustment(step, decision.bounds, now, wording) for step in decision.adjustments]
    return sentences


def overdue(workers: str, stop_timeout: float) -> str:
    return (
        f"{workers} still runs {duration(stop_timeout)} after its stop signal, and is not "
        "killed, since it may have work. End it with 'ebbtide drain --force', or give the pool a "
        "'busy_probe' or a 'stop_timeout'."
    )


def main_reason(decision: Decision, now: float) -> str:
    """The one sentence that settled a pool's count: the last limit's, or else the winner's."""
    steps = decision.adjustments
    if any(step.limit is Limit.REMOVED for step in steps):
        return _SENTENCES[Limit.REMOVED]
    # Limits may cancel out, as when a delay keeps a count that the maximum then lowers.
    if steps and (decision.desired != decision.wanted or any(s.limit.is_imposed for s in steps)):
        return _adjustment(steps[-1], decision.bounds, now, OF_A_POOL)
    winners = [each for each in decision.proposals if each.rule == decision.winner]
    if decision.demand and not winners:
        return _demand(decision.demand, OF_A_POOL.noun)
    proposals = winners or decision.proposals
    return _proposal(proposals[0], OF_A_POOL.noun) if proposals else _NO_PROPOSAL


def _demand(demand: Demand, noun: str) -> str:
    asks = "" if demand.replicas is None else f", so the demand is {plural(demand.replicas, noun)}"
    return f"{demand.reason[:1].upper()}{demand.reason[1:]}{asks}."


def _proposal(proposal: Proposal, noun: str) -> str:
    rule, reading, count = f"Rule {proposal.rule}", proposal.reading, proposal.replicas
    if isinstance(reading, Unavailable):
        fallback = ""
        if count is not None and proposal.target is not None:
            fallback = f", so it proposes its fallback of {plural(count, noun)}"
        return f"{rule} is unavailable ({reading.cause}){fallback}."
    reads = f"{rule} reads {number(reading.value)}"
    if proposal.holds and reading.had_traffic:
        reads += f" plus {proposal.holds} for the work that is passing through"
    elif proposal.holds:
        reads += f" plus {plural(proposal.holds, 'hold')}"
    if proposal.target is None:
        asks = "."
    elif proposal.instead_of is not None:
        only = "rises" if proposal.instead_of < (count or 0) else "falls"
        asks = f", which calls for {proposal.instead_of}; it only {only}, so it proposes {count}."
    elif count:
        asks = f"; at {_rate(proposal.target, noun)}, it proposes {count}."
    elif reading.value + proposal.holds:
        asks = f", which is not above its activation of {number(proposal.activation)}."
    else:
        asks = f" and proposes no {noun}s."
    return reads + asks + (f" Note: {reading.note}." if reading.note else "")


def _rate(target: float, noun: str) -> str:
    """Whichever way round is shorter: 3 workers for each, not 0.333333333333 for each worker."""
    if target < 1 and len(workers := number(1 / target)) < len(number(target)) and workers != "inf":
        return f"{workers} {noun}s for each"
    return f"{number(target)} for each {noun}"


def _schedule(bounds: Bounds) -> list[str]:
    if bounds.until is None:
        return []
    edge = f"The next cron rule fires at {datetime.fromtimestamp(bounds.until, UTC):%F %H:%M} UTC."
    if not bounds.active:
        return [f"No cron rule is active. {edge}"]
    rules = "Rule {} is" if len(bounds.active) == 1 else "Rules {} are"
    span = f"{bounds.lowest} to {bounds.maximum}"
    return [f"{rules.format(listing(bounds.active))} active, so the bounds are {span}. {edge}"]


def _adjustment(step: Adjustment, bounds: Bounds, now: float, wording: Wording) -> str:
    return _SENTENCES[step.limit].format(
        before=step.before,
        after=step.after,
        wait="" if step.until is None else f", for another {duration(step.until - now)}",
        minimum=_key(wording.minimum, bounds.minimum_from),
        maximum=_key(wording.maximum, bounds.maximum_from),
    )


def _key(name: str, rule: str | None) -> str:
    return f"{name} of rule {rule}" if rule else name
