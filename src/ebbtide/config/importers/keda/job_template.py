"""A ScaledJob's pod, as `image` and `pod_template`."""

import re
from dataclasses import replace

from ebbtide.config.importers.building import Value, build_map, literal, unused
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda.references import References, spelt_out
from ebbtide.config.importers.objects import Object, text_at
from ebbtide.config.importers.secrets import holds_secret
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar, is_null, shown

_WORKER = "worker"
_HOLD = {"ebbtide/hold": "a job that runs to its end"}

_JOB_IGNORED = {
    "backoffLimit": "a failed worker is replaced while there is demand, with a back-off",
    "ttlSecondsAfterFinished": "a Job is deleted when it ends",
}
# Kubernetes reads YAML 1.1, in which these are not text.
_OCTAL = re.compile("0o?[0-7]{1,10}")
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
# A key with one of these endings names or locates a secret, and does not hold it.
_POINTER = re.compile(r"(?i)(name|file|path|dir|class|ref)$")
_FREE_TEXT = ("annotations", "args", "command", "value")


def read_job(job: ObjectFields, source: Object, references: References) -> dict[str, Value]:
    job.ignore(_JOB_IGNORED)
    for key in ("parallelism", "completions"):
        if job.text(key, "1") != "1":
            job.warn(key, "is ignored: a worker is one pod")
    template = job.map("template")
    (metadata := template.map("metadata")).accept_rest()
    (annotations := metadata.map("annotations")).accept_rest()
    (spec := template.map("spec")).accept_rest()
    if spec.text("restartPolicy", "Never") != "Never":
        spec.warn("restartPolicy", "becomes Never: a failed worker is replaced by a new pod")
    if not (containers := spec.maps("containers")):
        spec.missing("containers")
        return {}

    deadline = job.get("activeDeadlineSeconds")
    pod: dict[str, Value] = {
        "activeDeadlineSeconds": deadline.node if deadline else None,
        **spec.node.entries,
        "containers": _containers(containers),
        "restartPolicy": None,
    }
    # Falling demand never stops one of KEDA's Jobs.
    marks: dict[str, Value] = {
        "labels": metadata.node.get("labels"),
        "annotations": {**annotations.node.entries, **_HOLD},
    }
    overlay = build_map({"metadata": marks, "spec": pod}, template.part.at)
    return {
        "image": literal(containers[0].required("image")),
        "pod_template": _Copier(source, references).copy(overlay),
    }


def _containers(containers: list[ObjectFields]) -> list[Value]:
    """Renames the first container to `worker`, and keeps the others as sidecars."""
    for container in containers:
        container.accept_rest()
    first, *others = containers
    names = {_WORKER, *(each.required("name") for each in others)}
    result: list[Value] = [{**first.node.entries, "name": _WORKER, "image": None}]
    for each in others:
        each.warn("name", "is now a sidecar: the job ends when its first container does")
        name = each.text("name")
        result.append(
            {**each.node.entries, "name": unused(name, names) if name == _WORKER else name}
        )
    return result


class _Copier:
    """Copies a pod so that it means the same in an Ebbtide file, without the secrets in it."""

    def __init__(self, source: Object, references: References) -> None:
        self._source = source
        self._references = references

    def copy(self, node: Node, name: str = "", is_free_text: bool = False) -> Node:
        """`name` is what the value goes by: its key, its variable, or the option before it."""
        if isinstance(node, Map):
            entries = {}
            for key, (at, value) in node.entries.items():
                if not is_null(value):  # In a template, a null would remove one of Ebbtide's keys.
                    label = text_at(node, "name") if key == "value" else key
                    free = is_free_text or key in _FREE_TEXT
                    entries[key] = MapEntry(at, self.copy(value, label, free))
            return Map(node.at, entries)
        if isinstance(node, Items):
            before = [name, *(_option(item) for item in node.items)]
            pairs = zip(node.items, before, strict=False)
            return Items(node.at, [self.copy(item, key, is_free_text) for item, key in pairs])
        return self._scalar(node, name, is_free_text)

    def _scalar(self, node: Scalar, name: str, is_free_text: bool) -> Scalar:
        if (text := node.text) is None:
            return node
        if holds_secret(name if is_free_text and not _POINTER.search(name) else "", text):
            reference = spelt_out(self._source, name or "argument", node.at)
            text, advice = self._references.variable(reference)
            subject = shown(name) if name else "this"
            self._source.checker.problems.warn(
                node.at,
                f"{subject} looks secret, so it becomes a variable; {advice}, or use a Secret",
            )
            return Scalar(node.at, text)
        if node.unquoted and not is_free_text:
            text = (
                str(int(text, 8)) if _OCTAL.fullmatch(text) else _BOOLEANS.get(text.lower(), text)
            )
        return replace(node, text=literal(text))


def _option(node: Node) -> str:
    text = text_at(node)
    return text if re.fullmatch(r"--?[\w-]{1,60}", text) else ""
