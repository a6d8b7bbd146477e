"""The counts of jobs as Prometheus series."""

from collections import Counter

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.values import Stage, application_name, metric_name
from ebbtide.model.team import name_in

LINGER = 60.0
"""How long a finished task definition reads 0, so that a scrape sees it."""


def gather(queue: JobQueue) -> list[Metric]:
    """A team's counts have metrics of their own, so no query adds them to another's by chance."""
    since = queue.clock.now() - LINGER
    queues = [
        each
        for each in queue.ledger.queues.values()
        if each.is_active or (each.active_at is not None and each.active_at > since)
    ]
    # A lasting group's series is always there, so that its absence can mean a fault.
    served = (pool.offer.settings for pool in queue.router.pools.values())
    zeros = {(s.team, application_name(s.application)): 0 for s in served if s.application}

    metrics: dict[str, GaugeMetricFamily] = {}
    for state, meaning in (
        ("pending", "Jobs that wait, in projects that are not paused."),
        ("running", "Jobs that run."),
    ):
        series: list[tuple[str | None, str, dict[str, str], int]] = []
        totals = Counter(zeros)
        for each in queues:
            waiting = 0 if each.project.paused else each.pending
            count = waiting if state == "pending" else each.counts[Stage.RUNNING]
            id, applications = each.definition.id, each.definition.applications
            labels = {"project": name_in(id.project), "task_definition": id.name}
            series.append((id.team, "", labels | {"applications": ",".join(applications)}, count))
            totals.update({(id.team, application_name(name)): count for name in applications})
        series += [(team, "application_", {"application": a}, n) for (team, a), n in totals.items()]
        for name in (metric_name(None, by, state) for by in ("", "application_")):
            metrics[name] = GaugeMetricFamily(name, meaning)
        for team, by, labels, count in series:
            if (name := metric_name(team, by, state)) not in metrics:
                metrics[name] = GaugeMetricFamily(name, meaning)
            metrics[name].add_sample(name, labels | ({"team": team} if team else {}), count)
    return list(metrics.values())
