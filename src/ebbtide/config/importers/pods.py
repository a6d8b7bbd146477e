"""Another tool's pod template, as `image` and `pod_template`."""

import re
from dataclasses import replace

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.building import Value, build_map, literal, text_node, unused
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.objects import Object, text_at
from ebbtide.config.importers.references import spelt_out
from ebbtide.config.importers.secrets import holds_secret
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar, is_null, shown

_WORKER = "worker"

# Kubernetes reads YAML 1.1, in which these are not text.
_OCTAL = re.compile("0o?[0-7]{1,10}")
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
# A key with one of these endings names or locates a secret, and does not hold it.
_POINTER = re.compile(r"(?i)(name|file|path|dir|class|ref)$")
_FREE_TEXT = ("annotations", "args", "command", "value")


class PodTemplate:
    """Owns the changes to make to a pod as it is copied. A change to None removes the key."""

    def __init__(self, template: ObjectFields) -> None:
        self.metadata, self.spec = template.map("metadata"), template.map("spec")
        self.containers = self.spec.maps("containers")
        for each in (self.metadata, self.spec, *self.containers):
            each.accept_rest()
        (annotations := self.metadata.map("annotations")).accept_rest()
        self.annotations: dict[str, Value] = {**annotations.node.entries}
        self.spec_changes: dict[str, Value] = {}
        self.changes: dict[ObjectFields, dict[str, Value]] = {each: {} for each in self.containers}
        self._at = template.part.at

    def keys(self, source: Object, batch: Batch) -> Keys:
        """The first of `containers` becomes the worker, and the others its sidecars."""
        if not self.containers:
            self.spec.missing("containers")
            return {}
        first, *others = self.containers
        names = {_WORKER, *(each.text("name") for each in others)}
        containers: list[Value] = [self._container(first, name=_WORKER, image=None)]
        for each in others:
            if (name := each.text("name", _WORKER)) == _WORKER:
                names.add(name := unused(name, names))
            containers.append(self._container(each, name=text_node(name, each.at("name"))))
        marks: Keys = {
            "labels": self.metadata.node.get("labels"),
            "annotations": self.annotations or None,
        }
        pod: Keys = {
            "metadata": marks if any(marks.values()) else None,
            "spec": {**self.spec.node.entries, **self.spec_changes, "containers": containers},
        }
        return {
            "image": text_node(literal(first.required("image")), first.part.find(["image"]).at),
            "pod_template": _Copier(source, batch).copy(build_map(pod, self._at)),
        }

    def _container(self, container: ObjectFields, **changes: Value) -> Keys:
        return {**changes, **container.node.entries, **self.changes[container], **changes}


class _Copier:
    """Copies a pod so that it means the same in an Ebbtide file, without the secrets in it."""

    def __init__(self, source: Object, batch: Batch) -> None:
        self._source = source
        self._batch = batch

    def copy(self, node: Node, name: str = "", is_free_text: bool = False) -> Node:
        """`name` is what the value goes by: its key, its variable, or the option before it."""
        if isinstance(node, Map):
            if name == "env" and self._batch.as_resources and (moved := self._from_a_secret(node)):
                return moved
            entries = {}
            for key, (at, value) in node.entries.items():
                if not is_null(value):  # In a template, a null would remove one of Ebbtide's keys.
                    label = text_at(node, "name") if key == "value" else key
                    free = is_free_text or key in _FREE_TEXT
                    entries[key] = MapEntry(at, self.copy(value, label, free))
            return Map(node.at, entries)
        if isinstance(node, Items):
            before = [name, *(_option(item) if is_free_text else name for item in node.items)]
            pairs = zip(node.items, before, strict=False)
            return Items(node.at, [self.copy(item, key, is_free_text) for item, key in pairs])
        return self._scalar(node, name, is_free_text)

    def _from_a_secret(self, variable: Map) -> Node | None:
        """A Pool resource has no variables, so a secret value has to move to a Secret."""
        name, secret = text_at(variable, "name"), f"{self._source.name}-env"
        if not _looks_secret(name, text_at(variable, "value")):
            return None
        self._source.checker.problems.warn(
            variable.at,
            f"{shown(name)} looks secret, so it is not copied; no pod starts until you put it "
            f"in a Secret {secret!r}, under that key",
        )
        key = text_node(literal(name), variable.at)
        reference: Keys = {"secretKeyRef": {"name": secret, "key": key}}
        return build_map({"name": key, "valueFrom": reference}, variable.at)

    def _scalar(self, node: Scalar, name: str, is_free_text: bool) -> Scalar:
        if (text := node.text) is None:
            return node
        if _looks_secret(name if is_free_text else "", text):
            reference = spelt_out(self._source, name or "argument", node.at)
            text, advice = self._batch.references.variable(reference)
            fix = f"so it becomes a variable; {advice}, or use a Secret"
            if self._batch.as_resources:
                fix = "so it is not copied; take it from a Secret"
            subject = shown(name) if name else "this"
            self._source.checker.problems.warn(node.at, f"{subject} looks secret, {fix}")
            return Scalar(node.at, text)
        if node.unquoted and not is_free_text:
            text = (
                str(int(text, 8)) if _OCTAL.fullmatch(text) else _BOOLEANS.get(text.lower(), text)
            )
        return replace(node, text=literal(text))


def _looks_secret(name: str, text: str) -> bool:
    return holds_secret("" if _POINTER.search(name) else name, text)


def _option(node: Node) -> str:
    text = text_at(node)
    return text if re.fullmatch(r"--?[\w-]{1,60}", text) else ""
