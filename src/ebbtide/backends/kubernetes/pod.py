"""Reading a pod."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.labels import annotation, label
from ebbtide.kube.objects import condition, is_terminating
from ebbtide.kube.resources import Json
from ebbtide.model.worker import Exit

CONTAINER = "worker"
"""The name of the worker's container, in a pod that Ebbtide created."""
_FAILING = {"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_ROUTINE = {"ContainerCreating", "PodInitializing"}
_DEFAULT_GRACE = 30
_ROUNDED_AWAY = 0.5
"""What a timestamp loses on average by having only whole seconds."""


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


@dataclass(frozen=True, slots=True)
class Pod:
    json: Json
    named_container: str | None = None

    @property
    def name(self) -> str:
        return str(self.json["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.json["metadata"]["uid"])

    @property
    def version(self) -> str:
        return str(self.json["metadata"]["resourceVersion"])

    @property
    def node(self) -> str | None:
        return self.json["spec"].get("nodeName") or None

    @property
    def status(self) -> Json:
        return self.json.get("status") or {}

    @property
    def own_addresses(self) -> list[str]:
        """The pod's IP addresses, unless it shares its node's or has given them up."""
        if self.json["spec"].get("hostNetwork") or self.finished:
            return []
        return [each["ip"] for each in self.status.get("podIPs", ())]

    @property
    def phase(self) -> str:
        return str(self.status.get("phase", "Pending"))

    @property
    def ready(self) -> bool:
        return condition(self.json, "Ready").get("status") == "True"

    @property
    def ready_since(self) -> float | None:
        changed = condition(self.json, "Ready").get("lastTransitionTime")
        return seconds(changed) if changed and self.ready else None

    @property
    def rest_is_ready(self) -> bool:
        """Whether nothing but the worker's own probe keeps it from being ready."""
        gates = (gate["conditionType"] for gate in self.json["spec"].get("readinessGates", ()))
        others = (each for each in self._statuses() if each["name"] != self.container["name"])
        passed = all(condition(self.json, gate).get("status") == "True" for gate in gates)
        return passed and all(each.get("ready") for each in others)

    @property
    def terminating(self) -> bool:
        return is_terminating(self.json)

    @property
    def running(self) -> bool:
        """Whether any of the pod's containers is running."""
        return any("running" in status.get("state", {}) for status in self._statuses())

    @property
    def finished(self) -> bool:
        if self.phase in ("Succeeded", "Failed"):
            return True
        # In a pod of ours, a sidecar must not keep a dead worker's place.
        once = label(self.json, labels.OWNER) and self.json["spec"].get("restartPolicy") == "Never"
        return bool(once and "terminated" in self._worker_status().get("state", {}))

    @property
    def phase_is_current(self) -> bool:
        """A pod turns Failed a moment after its container, unless a sidecar keeps it running."""
        return self.phase != "Running" or self.running

    @property
    def controller(self) -> Json:
        owners = self.json["metadata"].get("ownerReferences") or ()
        return next((owner for owner in owners if owner.get("controller")), {})

    @property
    def ordinal(self) -> int | None:
        text = label(self.json, labels.ORDINAL) or ""
        if self.controller.get("kind") == "StatefulSet":
            text = self.name.rpartition("-")[2]
        return int(text) if text.isdigit() else None

    @property
    def hold(self) -> str | None:
        return labels.hold(self.json)

    @property
    def container(self) -> Json:
        """The worker's container. If none is named, the first is taken as a guess."""
        containers: list[Json] = self.json["spec"]["containers"]
        return next((each for each in containers if each["name"] == self._named()), containers[0])

    @property
    def is_released(self) -> bool:
        return annotation(self.json, labels.RELEASE) == "true"

    @property
    def has_sidecars(self) -> bool:
        """Whether the pod has ordinary containers, which get SIGTERM together with the worker."""
        return len(self.json["spec"]["containers"]) > 1

    @property
    def containers(self) -> list[Json]:
        """The containers that keep running, native sidecars included."""
        spec = self.json["spec"]
        native = (c for c in spec.get("initContainers", ()) if c.get("restartPolicy") == "Always")
        return [*spec["containers"], *native]

    @property
    def companions(self) -> list[str]:
        """The names of the containers that run beside the worker."""
        return [each["name"] for each in self.containers if each["name"] != self.container["name"]]

    @property
    def has_stop_hook(self) -> bool:
        return "preStop" in (self.container.get("lifecycle") or {})

    @property
    def has_guards_hook(self) -> bool:
        return annotation(self.json, labels.OWN_GRACE) is not None

    @property
    def grace(self) -> int:
        """The grace period that a deletion has unless it names one."""
        return int(self.json["spec"].get("terminationGracePeriodSeconds", _DEFAULT_GRACE))

    @property
    def own_grace(self) -> int:
        """The grace period as the pod's author wrote it."""
        noted = annotation(self.json, labels.OWN_GRACE) or ""
        return int(noted) if noted.isdecimal() and len(noted) < 10 else self.grace

    @property
    def deletion_grace(self) -> int:
        return int(self.json["metadata"].get("deletionGracePeriodSeconds", 0))

    @property
    def has_extended_grace(self) -> bool:
        return self.deletion_grace > self.own_grace

    def tolerates(self, taint: str) -> bool:
        """Whether the pod could be scheduled on a node that has this `NoSchedule` taint."""
        return any(
            each.get("key", taint) == taint and each.get("effect", "NoSchedule") == "NoSchedule"
            for each in self.json["spec"].get("tolerations", ())
        )

    @property
    def running_since(self) -> float | None:
        started = self._worker_status().get("state", {}).get("running", {}).get("startedAt")
        return seconds(started) if started else None

    @property
    def placed_at(self) -> float:
        """When the pod was given its node. It is infinite while the pod has none."""
        if self.node is None:
            return math.inf
        changed = condition(self.json, "PodScheduled").get("lastTransitionTime")
        return seconds(changed) + _ROUNDED_AWAY if changed else -math.inf

    @property
    def finished_at(self) -> float | None:
        ended = self._worker_status().get("state", {}).get("terminated", {}).get("finishedAt")
        return seconds(ended) + _ROUNDED_AWAY if ended and self.finished else None

    @property
    def restarted_at(self) -> float | None:
        """A time no later than the start of the worker's process, if that is a restart."""
        if len(self.json["spec"]["containers"]) > 1 and self._named() != self.container["name"]:
            return None  # The container that restarted may be a sidecar.
        status = self._worker_status()
        ended = status.get("state", {}).get("terminated") or status.get("lastState", {}).get(
            "terminated"
        )
        if not ended or not ended.get("finishedAt"):
            return None
        after_the_end = seconds(ended["finishedAt"]) + 1  # These times are rounded down.
        since = self.running_since
        return after_the_end if since is None else min(after_the_end, since)

    @property
    def exit(self) -> Exit:
        ended = self._worker_status().get("state", {}).get("terminated", {})
        reason = ended.get("reason") if ended.get("reason") not in ("Completed", "Error") else None
        parts = (
            ended.get("message"),
            reason,
            self.status.get("reason"),
            self.status.get("message"),
        )
        lines = "\n".join(part.strip() for part in parts if part).splitlines()
        # The kubelet reports 137, as for SIGKILL, for a container that it never started or lost.
        code = None if reason == "ContainerStatusUnknown" else ended.get("exitCode")
        return Exit(code, "\n".join(lines[-5:])[-2000:], self.phase == "Failed")

    @property
    def problem(self) -> str | None:
        if (scheduled := condition(self.json, "PodScheduled")).get("status") == "False":
            return f"it cannot be scheduled: {scheduled.get('message') or scheduled.get('reason')}"
        for status in self._statuses():
            waiting = status.get("state", {}).get("waiting", {})
            reason, message = waiting.get("reason"), waiting.get("message", "")[:400]
            if reason == "CrashLoopBackOff":
                last = status.get("lastState", {}).get("terminated", {})
                output = "".join(f": {line}" for line in last.get("message", "").splitlines()[-1:])
                code = last.get("exitCode")
                return f"container {status['name']} keeps exiting with code {code}{output}"
            if reason and "Image" in reason:
                return f"its image {status['image']} cannot be pulled ({reason}: {message})"
            if reason and reason not in _ROUTINE:
                return f"{reason}: {message}"
        return None

    @property
    def keeps_failing(self) -> bool:
        return bool(self._waiting_reasons() & _FAILING)

    @property
    def is_stuck(self) -> bool:
        """Whether a container cannot be made, as when its image or a Secret is missing."""
        return bool(self._waiting_reasons() - {None, "CrashLoopBackOff", *_ROUTINE})

    def _waiting_reasons(self) -> set[str | None]:
        return {each.get("state", {}).get("waiting", {}).get("reason") for each in self._statuses()}

    def _named(self) -> str | None:
        if label(self.json, labels.OWNER):
            return CONTAINER  # The annotation may name a sidecar, whose end is not the worker's.
        return self.named_container or annotation(self.json, labels.DEFAULT_CONTAINER)

    def _statuses(self) -> list[Json]:
        return [
            *self.status.get("initContainerStatuses", ()),
            *self.status.get("containerStatuses", ()),
        ]

    def _worker_status(self) -> dict[str, Any]:
        name = self.container["name"]
        return next((status for status in self._statuses() if status["name"] == name), {})
