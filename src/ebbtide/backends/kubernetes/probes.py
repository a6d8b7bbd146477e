"""A readiness probe as the kubelet's probes, and as a note on the pod for the controller's own."""

import functools
import math

from pydantic import BaseModel, ValidationError

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.command import container_command
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.kube.resources import Json
from ebbtide.model.probe import ReadinessProbe


class ProbeNote(BaseModel, frozen=True):
    """A pod's own copy of its probe, so that a new version's broken probe spares old pods."""

    probe: ReadinessProbe
    early: bool = False
    """Whether the controller may probe in the kubelet's place while the pod starts."""

    @property
    def needs_controller(self) -> bool:
        return self.probe.post_data is not None

    @property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def note_on(pod: Pod) -> ProbeNote | None:
    text = labels.annotation(pod.json, labels.PROBE)
    return _parse(text) if text and labels.label(pod.json, labels.OWNER) else None


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> ProbeNote | None:
    try:
        return ProbeNote.model_validate_json(text)
    except ValidationError:
        return None


def whole_seconds(duration: float) -> int:
    return max(1, math.ceil(duration))


def for_kubelet(probe: ReadinessProbe, port: int) -> Json:
    ask: Json = {"timeoutSeconds": whole_seconds(probe.timeout)}
    if probe.run is not None:
        ask["exec"] = {"command": container_command(probe.run)}
    elif probe.grpc:
        ask["grpc"] = {"port": port, "service": probe.service}
    elif probe.tcp or probe.post_data is not None:  # A kubelet cannot send a POST.
        ask["tcpSocket"] = {"port": port}
    else:
        headers = [{"name": name, "value": value} for name, value in probe.headers.items()]
        ask["httpGet"] = {"path": probe.path, "port": port, "httpHeaders": headers}
    return {
        # The startup probe runs every second. It never gives up, since the kubelet ignores holds.
        "startupProbe": {**ask, "periodSeconds": 1, "failureThreshold": 2**31 - 1},
        "readinessProbe": {
            **ask,
            "periodSeconds": whole_seconds(probe.interval),
            "failureThreshold": probe.failures,
        },
    }
