"""A ScaledJob, as a pool whose workers are Jobs that run to their end."""

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda import pausing
from ebbtide.config.importers.keda.authentication import Authentications
from ebbtide.config.importers.keda.rules import ASKS_FOR_NOTHING, Rules, triggers_of
from ebbtide.config.importers.keda.scaled_object import polling_interval
from ebbtide.config.importers.keda.trigger import Owner
from ebbtide.config.importers.objects import Object
from ebbtide.config.importers.pods import PodTemplate
from ebbtide.config.importers.workloads import MAX_REPLICAS
from ebbtide.model.units import parse_count

_HOLD = {"ebbtide/hold": "a job that runs to its end"}
_ROLLOUT = "running jobs always finish on their old version"
_CUSTOM = "the count is always the reading divided by its target"
_IGNORED = {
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
_JOB_IGNORED = {
    "backoffLimit": "a failed worker is replaced while there is demand, with a back-off",
    "ttlSecondsAfterFinished": "a Job is deleted when it ends",
}


def read_scaled_job(source: Object, batch: Batch, authentications: Authentications) -> Keys | None:
    """Returns the pool's keys, or None if the ScaledJob is paused."""
    if pausing.leaves_out(source):
        return None
    spec = source.fields().map("spec")
    spec.ignore(_IGNORED)
    spec.get("envSourceContainerName")  # This key only locates the variables.
    maximum = spec.value("maxReplicaCount", parse_count, MAX_REPLICAS)
    minimum = min(spec.value("minReplicaCount", parse_count, 0), maximum)
    _warn_strategy(strategy := spec.map("scalingStrategy"))
    # A count that outlived its reading would have each job that ends replaced. So there is no
    # delay, and an unavailable reading asks for nothing.
    common = {"fallback": 0, "interval": polling_interval(spec)}
    rules = Rules(Owner(source, batch, 0), authentications, common, ASKS_FOR_NOTHING)
    rules.add_combined(triggers_of(spec), strategy, maximum - minimum)
    rules.warn_if_never_wakes(minimum, maximum)
    job = _job(spec.map("jobTargetRef"), source, batch)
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


def _job(job: ObjectFields, source: Object, batch: Batch) -> Keys:
    job.ignore(_JOB_IGNORED)
    for key in ("parallelism", "completions"):
        if job.text(key, "1") != "1":
            job.warn(key, "is ignored: a worker is one pod")
    pod = PodTemplate(job.map("template"))
    if pod.spec.text("restartPolicy", "Never") != "Never":
        pod.spec.warn("restartPolicy", "becomes Never: a failed worker is replaced by a new pod")
    for each in pod.containers[1:]:
        each.required("name")
        each.warn("name", "is now a sidecar: the job ends when its first container does")
    deadline = job.get("activeDeadlineSeconds")
    pod.spec_changes["restartPolicy"] = None
    if deadline and not pod.spec.get("activeDeadlineSeconds"):
        pod.spec_changes["activeDeadlineSeconds"] = deadline.node
    pod.annotations |= _HOLD  # Falling demand never stops one of KEDA's Jobs.
    return pod.keys(source, batch)


def _warn_strategy(strategy: ObjectFields) -> None:
    strategy.ignore(_STRATEGY_IGNORED)
    if strategy.text("strategy", "default") != "default":
        strategy.warn(
            "strategy",
            "becomes 'default': running jobs count against the reading. If it leaves them out, "
            "take a hold in the job in place of the hold annotation, and set 'add_holds'",
        )
