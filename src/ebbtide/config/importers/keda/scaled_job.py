"""A ScaledJob, as a pool whose workers are Jobs that run to their end."""

from ebbtide.config.importers.building import Value
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda import pausing
from ebbtide.config.importers.keda.authentication import Authentications
from ebbtide.config.importers.keda.job_template import read_job
from ebbtide.config.importers.keda.references import References
from ebbtide.config.importers.keda.rules import ASKS_FOR_NOTHING, Rules
from ebbtide.config.importers.keda.scaled_object import MAX_REPLICAS
from ebbtide.config.importers.keda.trigger import Owner
from ebbtide.config.importers.objects import Object
from ebbtide.model.units import parse_count

_ROLLOUT = "running jobs always finish on their old version"
_CUSTOM = "the count is always the reading divided by its target"
_IGNORED = {
    "pollingInterval": "a stale reading would start jobs for work that is done",
    "successfulJobsHistoryLimit": "a Job is deleted when it succeeds",
    "failedJobsHistoryLimit": "the last three pods that failed are kept",
    "rolloutStrategy": _ROLLOUT,
    "rollout": _ROLLOUT,
}
_STRATEGY_IGNORED = {
    "customScalingQueueLengthDeduction": _CUSTOM,
    "customScalingRunningJobPercentage": _CUSTOM,
    "pendingPodConditions": "every unfinished job counts",
}


def read_scaled_job(
    source: Object, authentications: Authentications, references: References
) -> dict[str, Value] | None:
    """Returns the pool's keys, or None if the ScaledJob is paused."""
    if pausing.leaves_out(source, pausing.annotations_of(source), pausing.PAUSED):
        return None
    spec = source.fields().map("spec")
    spec.ignore(_IGNORED)
    spec.get("envSourceContainerName")  # This key only locates the variables.
    maximum = spec.value("maxReplicaCount", parse_count, MAX_REPLICAS)
    minimum = min(spec.value("minReplicaCount", parse_count, 0), maximum)
    _warn_strategy(spec.map("scalingStrategy"))
    # A count that outlived its reading would have each job that ends replaced. So there is no
    # delay, and an unavailable reading asks for nothing.
    keys = {"fallback": 0, "interval": "1s"}
    rules = Rules(Owner(source, references, 0), authentications, keys, ASKS_FOR_NOTHING)
    rules.add_triggers(spec)
    job = read_job(spec.map("jobTargetRef"), source, references)
    spec.report_unread()
    return {
        "shape": "job",
        "image": job.get("image"),
        "spare_replicas": minimum or None,  # KEDA adds its minimum to the demand.
        "max_replicas": maximum,
        "downscale_delay": "0s",
        "rules": [*rules.nodes],
        "pod_template": job.get("pod_template"),
    }


def _warn_strategy(strategy: ObjectFields) -> None:
    strategy.ignore(_STRATEGY_IGNORED)
    if strategy.text("strategy", "default") != "default":
        strategy.warn(
            "strategy",
            "becomes 'default': running jobs count against the reading. If it leaves them out, "
            "take a hold in the job in place of the hold annotation, and set 'add_holds'",
        )
    if strategy.text("multipleScalersCalculation", "max") != "max":
        strategy.warn("multipleScalersCalculation", "is ignored: the largest proposal wins")
