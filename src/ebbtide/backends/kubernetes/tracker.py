"""Pods as the loop's instances, and which of them have ended."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.cordons import Cordons
from ebbtide.backends.kubernetes.pod import Pod, seconds
from ebbtide.backends.kubernetes.site import Site
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.text import duration
from ebbtide.model.worker import Exit, Hold, Instance

UNREADY_PATIENCE = 15.0
"""A kubelet that restarts reports all of its pods unready for a moment."""


class Tracker:
    def __init__(self, site: Site, cordons: Cordons) -> None:
        self.instances: dict[str, Instance] = {}
        """By uid, as the loop last saw them."""
        self.spent: set[str] | None = None
        """The finished pods of which the loop knows."""
        self.port: int | None = None
        self.probe: ReadinessProbe | None = None
        self._site = site
        self._cordons = cordons
        self._versions: dict[str, tuple[str, frozenset[str]]] = {}
        self._unready_since: dict[str, float | None] = {}
        """Of the pods that have been ready."""

    def look(self, pods: Sequence[Pod], deleted: Iterable[Pod]) -> list[tuple[Instance, Exit]]:
        """Returns those that have ended since last time."""
        finished = {pod.uid: pod for pod in pods if pod.finished}
        # Those that had finished before the first look were an earlier controller's to report.
        known = finished.keys() if self.spent is None else self.spent
        ended = {uid: pod for uid, pod in finished.items() if uid not in known}
        ended |= {pod.uid: pod for pod in deleted if pod.uid in self.instances}
        endings = [(self._last_instance(pod), pod.exit) for pod in ended.values()]

        self.spent = set(finished)
        self.instances = {pod.uid: self._instance(pod) for pod in pods if pod.uid not in finished}
        for notes in (self._versions, self._unready_since):
            for uid in notes.keys() - self.instances.keys():
                del notes[uid]
        return endings

    def _last_instance(self, pod: Pod) -> Instance:
        was_ready = pod.uid in self._unready_since or "readinessProbe" not in pod.container
        return replace(self._instance(pod), ready=was_ready)

    def _instance(self, pod: Pod) -> Instance:
        before, version = self.instances.get(pod.uid), (pod.version, self._cordons.nodes)
        if before and before.ready and self._versions.get(pod.uid) == version:
            return before
        self._versions[pod.uid] = version
        ports = [port["containerPort"] for port in pod.container.get("ports", ())]
        return Instance(
            name=pod.name,
            uid=pod.uid,
            started_at=before.started_at if before else self._started_at(pod),
            revision=labels.label(pod.json, labels.REVISION) or "",
            ordinal=pod.ordinal,
            ready=pod.ready,
            unhealthy=self._unhealthy(pod),
            stopping=pod.terminating,
            host=pod.status.get("podIP"),
            port=self.port or next(iter(ports), None),
            problem=None if pod.terminating else pod.problem,
            running=pod.running,
            restarted_at=pod.restarted_at,
            holds=self._holds(pod, before),
            displaced=pod.node in self._cordons.nodes and not pod.tolerates_cordon,
        )

    def _started_at(self, pod: Pod) -> float:
        # The timestamp is rounded down, and a retry must not seem older than the failure before it.
        return min(seconds(pod.json["metadata"]["creationTimestamp"]) + 1, self._site.clock.now())

    def _holds(self, pod: Pod, before: Instance | None) -> tuple[Hold, ...]:
        if (text := pod.hold) is None:
            return ()
        since = before.holds[0].since if before and before.holds else self._site.clock.now()
        return (Hold("annotation", since, text),)

    def _unhealthy(self, pod: Pod) -> str | None:
        if pod.ready:
            self._unready_since[pod.uid] = None
            return None
        if self.probe is None or pod.terminating or (running_since := pod.running_since) is None:
            return None
        now = self._site.clock.now()
        if pod.uid in self._unready_since:
            since = self._unready_since[pod.uid] = self._unready_since[pod.uid] or now
            deadline, cause = since + UNREADY_PATIENCE, "it was ready, and no longer is"
        else:
            deadline = running_since + self.probe.deadline
            cause = f"not ready within {duration(self.probe.deadline)}"
        if now < deadline:
            self._site.wake_at(deadline)
        return cause if now >= deadline else None
