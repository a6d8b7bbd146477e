"""`resources`: a profile, an image and a port."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from ebbtide.config.importers.building import Value
from ebbtide.config.importers.context import Purpose
from ebbtide.config.importers.skypilot import keys, values
from ebbtide.config.importers.skypilot.section import Section, read_value
from ebbtide.config.importers.skypilot.values import Accelerator
from ebbtide.config.problems import START
from ebbtide.config.tree import Items, Map, Part, Scalar, is_null, shown
from ebbtide.model.units import MAX_MEBIBYTES

_DOCKER = "docker:"
_NOT_A_GPU = re.compile("tpu|trainium|inferentia|gaudi", re.I)


class Resources(NamedTuple):
    executor: dict[str, Value]
    accelerator: Accelerator | None
    gpus: int
    image: Value
    port: int | None

    def pod_template(self) -> Value:
        """SkyPilot's pods have memory at /dev/shm, and take `memory` as a floor and no limit."""
        if self.image is None:
            return None
        # A null removes the limit that the profile would set.
        unlimited: Value = {"limits": {"memory": Scalar(START, None)}}
        container: Value = {
            "resources": unlimited if "memory" in self.executor else None,
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        }
        volume: Value = {"name": "shm", "emptyDir": {"medium": "Memory"}}
        return {"spec": {"containers": [container], "volumes": [volume]}}


class _Choice:
    """The first of the alternatives, laid over what they all share."""

    def __init__(self, task: Section) -> None:
        known = (*keys.RESOURCES, *keys.ALTERNATIVES)
        self.shared = task.section("resources", known, keys.RESOURCES_IGNORED)
        self._layers = [*self._alternatives()[:1], self.shared]

    def owner(self, *names: str) -> tuple[Section, str]:
        """Where the value that counts is written."""
        places = ((layer, key) for layer in self._layers for key in names if layer.has(key))
        return next(places, (self.shared, names[0]))

    def _alternatives(self) -> list[Section]:
        shared = self.shared
        given = [key for key in keys.ALTERNATIVES if shared.has(key)]
        for key in given[1:]:
            shared.report(key, f"cannot go with {given[0]!r}; keep one of them")
        if not given:
            return []
        items = shared.context.checker.items(shared.part.find(given[:1]))
        if len(items) > 1:
            shared.warn(given[0], "is not a choice here: the first is used")
        return [
            Section(item, shared.context, keys.RESOURCES, keys.RESOURCES_IGNORED) for item in items
        ]


def read_resources(task: Section, service: Section) -> Resources:
    choice = _Choice(task)
    section, key = choice.owner("cpus")
    cores = section.value(key, values.cpus, None)
    executor: dict[str, Value] = {"cores": f"{cores:f}"} if cores else {}
    if memory := _memory(*choice.owner("memory"), cores):
        # SkyPilot's figure is the whole machine's.
        executor |= {"memory": memory, "memory_overhead": 0}
    accelerator, gpus = _gpus(*choice.owner("accelerators", "gpus"))
    if gpus:
        executor["resources"] = {"gpu": gpus}
    # A file that is only a policy can be checked for any backend.
    starts = task.has("run") or task.context.purpose is not Purpose.CHECK
    image = _image(*choice.owner("image_id"), starts)
    return Resources(executor, accelerator, gpus, image, _port(*choice.owner("ports"), service))


def _memory(section: Section, key: str, cores: Decimal | None) -> str | None:
    if (memory := section.value(key, values.memory, None)) is None:
        return None
    size = math.ceil(memory.mebibytes * (cores or 1)) if memory.per_cpu else memory.mebibytes
    size = min(size, MAX_MEBIBYTES)
    return f"{size}m" if size % 1024 else f"{size // 1024}g"


def _gpus(section: Section, key: str) -> tuple[Accelerator | None, int]:
    if (part := section.get(key)) is None:
        return None, 0
    found = [read_value(each, values.accelerator, section.context) for each in _candidates(part)]
    if not found or (first := found[0]) is None:
        return None, 0
    if _NOT_A_GPU.match(first.name):
        section.warn(key, "is ignored: only GPUs are handed out")
        return first, 0
    gpus = math.ceil(first.amount)
    which = f"{first}, the first choice," if len(found) > 1 else str(first)
    devices = "1 GPU" if gpus == 1 else f"{gpus} GPUs"
    section.warn(key, f"cannot choose a model here: {which} becomes {devices} of any kind")
    return first, gpus


def _candidates(part: Part) -> list[Part]:
    """Lists the accelerators in a name, a list, a map of counts or a set such as {A100:4, L4}."""
    node = part.node
    if isinstance(node, Items):
        return part.items()
    if not isinstance(node, Map):
        return [part]
    candidates = []
    for name, (at, count) in node.entries.items():
        if isinstance(count, Scalar):
            count = Scalar(at, name if is_null(count) else f"{name}:{count.text}")
        candidates.append(Part(f"{shown(name)} in {part.subject}", at, count))
    return candidates


def _image(section: Section, key: str, starts: bool) -> Value:
    context, part = section.context, section.get(key)
    if part and isinstance(part.node, Map):  # The images are listed by region.
        parts = [part.find([region]) for region in part.node.entries if part.node.get(region)]
    else:
        parts = [part] if part else []
    part = next((each for each in parts if _is_docker(each)), None)
    if part is None and context.backend != "local":
        fix = f"on {context.backend} a replica needs one, so write 'image_id: docker:IMAGE'"
        if section.has(key):
            section.report(key, f"is not a container image; {fix}")
        elif starts and section.is_sound():
            context.problems.add(section.part.at, f"'resources' names no image; {fix} under it")
        return "unknown"
    if part is None:
        if section.has(key):
            section.warn(key, "is ignored: it is not a container image, such as docker:python:3.12")
        return None
    if context.backend == "local":
        section.warn(key, "is not used locally, where 'run' runs on this machine")
    if read_value(part, _check_image, context) is None:
        return "unknown"
    assert isinstance(part.node, Scalar)
    return Scalar(part.at, str(part.node.text).removeprefix(_DOCKER), unquoted=True)


def _is_docker(part: Part) -> bool:
    return isinstance(part.node, Scalar) and (part.node.text or "").startswith(_DOCKER)


def _check_image(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.removeprefix(_DOCKER)):
        raise ValueError("is not an image; write one such as docker:python:3.12")
    return text


def _port(section: Section, key: str, service: Section) -> int | None:
    parts = []
    if part := section.get(key):
        parts = part.items() if isinstance(part.node, Items) else [part]
    opened = {
        port for each in parts for port in read_value(each, values.ports, section.context) or ()
    }
    if service.has("ports"):
        port = service.value("ports", values.port, None)
        if port and opened - {port}:
            section.warn(key, f"opens no port here: only the service's, {port}, is served")
        return port
    if len(opened) > 1:
        section.report(key, "has several ports; name the one to serve as 'ports' under 'service'")
    return min(opened, default=None)
