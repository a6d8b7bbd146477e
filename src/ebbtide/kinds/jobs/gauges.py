"""The counts of jobs as Prometheus series."""

from collections import Counter

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from ebbtide.kinds.jobs.queue import JobQueue
from ebbtide.kinds.jobs.values import Stage, application_name

LINGER = 60.0
"""How long a finished task definition reads 0, so that a scrape sees it."""


def gather(queue: JobQueue) -> list[Metric]:
    since = queue.clock.now() - LINGER
    queues = [
        each
        for each in queue.ledger.queues.values()
        if each.is_active or (each.active_at is not None and each.active_at > since)
    ]
    # A lasting group's series is always there, so that its absence can mean a fault.
    served = (pool.offer.settings.application for pool in queue.router.pools.values())
    zeros = dict.fromkeys(map(application_name, filter(None, served)), 0)

    metrics: list[Metric] = []
    for state, meaning in (
        ("pending", "wait, in projects that are not paused"),
        ("running", "run"),
    ):
        by_definition = GaugeMetricFamily(
            f"ebbtide_{state}_jobs",
            f"Jobs that {meaning}.",
            labels=("project", "task_definition", "applications"),
        )
        totals = Counter(zeros)
        for each in queues:
            waiting = 0 if each.project.paused else each.pending
            count = waiting if state == "pending" else each.counts[Stage.RUNNING]
            applications = each.definition.applications
            by_definition.add_metric([*each.definition.id, ",".join(applications)], count)
            totals.update(dict.fromkeys(map(application_name, applications), count))
        by_application = GaugeMetricFamily(
            f"ebbtide_application_{state}_jobs", f"Jobs that {meaning}.", labels=["application"]
        )
        for application, count in totals.items():
            by_application.add_metric([application], count)
        metrics += [by_definition, by_application]
    return metrics
