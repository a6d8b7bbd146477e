"""A decision in sentences."""

from datetime import UTC, datetime

from ebbtide.model.decision import Adjustment, Bounds, Decision, Limit, Proposal
from ebbtide.model.reading import Unavailable
from ebbtide.model.text import duration, listing, number, plural

_SENTENCES = {
    Limit.ON_OFF: "It scales all or nothing, which raises {before} to {after}.",
    Limit.SPARE_REPLICAS: "spare_replicas raises {before} to {after}.",
    Limit.UNAVAILABLE: "While a reading is unavailable, the count is kept at {after}.",
    Limit.UPSCALE_DELAY: "upscale_delay holds the count at {after} instead of {before}{wait}.",
    Limit.DOWNSCALE_DELAY: "downscale_delay holds the count at {after} instead of {before}{wait}.",
    Limit.STEP_INTERVAL: "step_interval holds the count at {after} instead of {before}{wait}.",
    Limit.MAX_UPSCALE_STEP: "max_upscale_step allows {after} instead of {before}{wait}.",
    Limit.MAX_DOWNSCALE_STEP: "max_downscale_step allows {after} instead of {before}{wait}.",
    Limit.MIN_REPLICAS: "min_replicas{minimum_from} raises {before} to {after}.",
    Limit.MAX_REPLICAS: "max_replicas{maximum_from} lowers {before} to {after}.",
    Limit.PAUSE: "An operator paused the pool at {after}; otherwise it would be {before}.",
    Limit.OVERRIDE: "An operator set the count to {after}; otherwise it would be {before}.",
    Limit.REMOVED: "It was removed or replaced, or its work is done, so it goes to 0.",
    Limit.SHUTDOWN: "The controller is shutting down, so it goes to 0.",
    Limit.SHARE: "Its share of the pool's workers is {after}, instead of {before}.",
    Limit.BUDGET: "The budget allows {after} instead of {before}.",
}


def reasons(decision: Decision, now: float) -> list[str]:
    if any(step.limit is Limit.REMOVED for step in decision.adjustments):
        return [_SENTENCES[Limit.REMOVED]]
    sentences = [_proposal(proposal) for proposal in decision.proposals]
    if demand := decision.demand:
        asks = "" if demand.replicas is None else f", which needs {_workers(demand.replicas)}"
        sentences.append(f"{demand.reason[:1].upper()}{demand.reason[1:]}{asks}.")
    if not sentences:
        sentences.append("No rule proposes a count.")
    elif len(sentences) > 1 and decision.winner:
        sentences.append(f"The largest is {decision.wanted}, from {decision.winner}.")
    sentences += _schedule(decision.bounds)
    sentences += [_adjustment(step, decision.bounds, now) for step in decision.adjustments]
    return sentences


def overdue(workers: str, stop_timeout: float) -> str:
    return (
        f"{workers} still runs {duration(stop_timeout)} after its stop signal, and is not "
        "killed, since it may have work. End it with 'ebbtide drain --force', or give the pool a "
        "'busy_probe' or a 'stop_timeout'."
    )


def _workers(count: int) -> str:
    return plural(count, "worker")


def _proposal(proposal: Proposal) -> str:
    rule, reading, count = f"Rule {proposal.rule}", proposal.reading, proposal.replicas
    if isinstance(reading, Unavailable):
        no_fallback = count is None or proposal.target is None
        fallback = "" if no_fallback else f", so it proposes its fallback of {_workers(count or 0)}"
        return f"{rule} is unavailable ({reading.cause}){fallback}."
    reads = f"{rule} reads {number(reading.value)}"
    if proposal.holds:
        reads += f" plus {plural(proposal.holds, 'hold')}"
    if proposal.target is None:
        asks = "."
    elif proposal.instead_of is not None:
        only = "rises" if proposal.instead_of < (count or 0) else "falls"
        asks = f", which calls for {proposal.instead_of}; it only {only}, so it proposes {count}."
    elif count:
        asks = f"; at {_rate(proposal.target)}, it proposes {count}."
    elif reading.value + proposal.holds:
        asks = f", which is not above its activation of {number(proposal.activation)}."
    else:
        asks = " and proposes no workers."
    return reads + asks + (f" Note: {reading.note}." if reading.note else "")


def _rate(target: float) -> str:
    """Whichever way round is shorter: 3 workers for each, not 0.333333333333 for each worker."""
    if target < 1 and len(workers := number(1 / target)) < len(number(target)) and workers != "inf":
        return f"{workers} workers for each"
    return f"{number(target)} for each worker"


def _schedule(bounds: Bounds) -> list[str]:
    if bounds.until is None:
        return []
    edge = f"The next cron rule fires at {datetime.fromtimestamp(bounds.until, UTC):%F %H:%M} UTC."
    if not bounds.active:
        return [f"No cron rule is active. {edge}"]
    rules = "Rule {} is" if len(bounds.active) == 1 else "Rules {} are"
    span = f"{bounds.lowest} to {bounds.maximum}"
    return [f"{rules.format(listing(bounds.active))} active, so the bounds are {span}. {edge}"]


def _adjustment(step: Adjustment, bounds: Bounds, now: float) -> str:
    return _SENTENCES[step.limit].format(
        before=step.before,
        after=step.after,
        wait="" if step.until is None else f", for another {duration(step.until - now)}",
        minimum_from=f" of rule {bounds.minimum_from}" if bounds.minimum_from else "",
        maximum_from=f" of rule {bounds.maximum_from}" if bounds.maximum_from else "",
    )
