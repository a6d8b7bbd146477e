"""Pods as data, and a cluster that keeps them in memory."""

import copy
from pathlib import Path
from types import SimpleNamespace

from ebbtide import config
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.selection import Selection, Selections
from ebbtide.model.worker import GroupId
from tests.support.virtual import VirtualClock


def pod(name="a", *, owner=("ReplicaSet", "app-1"), ready=True, node="n", spec=None, **rest):
    """The other keys are `labels`, `annotations`, and those of its status."""
    kind, parent = owner
    head = {
        "name": name,
        "namespace": "ns",
        "uid": name,
        "resourceVersion": "1",
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "ownerReferences": [{"kind": kind, "name": parent, "uid": parent, "controller": True}],
        "labels": rest.pop("labels", {}),
        "annotations": rest.pop("annotations", {}),
    }
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}], **rest}
    spec = {"containers": [{"name": "worker"}], "nodeName": node, **(spec or {})}
    return Pod({"metadata": head, "spec": spec, "status": status})


def merged(old, patch):
    return {key: value for key, value in {**old, **patch}.items() if value is not None}


def pool(keys, top="backend: kubernetes"):
    text = f"{top}\npools:\n  p: {{max_replicas: 9, {keys}}}\n"
    return config.parse(text, Path("f.yaml"), {}).pools["p"]


class Records(dict):
    async def load(self):
        return dict(self)

    def save(self, records):
        self.update(records)

    async def delete(self, keys):
        for key in keys:
            del self[key]


class Cluster:
    """`writes` has each attempt. A verb in `refusals` fails with its error."""

    namespace = "ns"

    def __init__(self):
        self.writes, self.refusals = [], {}
        self.objects, self._watches = {}, {}

    def site(self, name="p", changed=lambda: None):
        return Site(self, self.namespace, "i", GroupId(name, "default"), VirtualClock(), changed)

    def put(self, resource, thing):
        name = thing["metadata"]["name"]
        self.objects.setdefault(resource, {})[name] = thing
        self._watch(resource).update(name, thing, None)
        self._watch(resource).notify()

    def remove(self, resource, name):
        self._watch(resource).update(name, None, self.objects[resource].pop(name))
        self._watch(resource).notify()

    def set_state(self, resource, fresh, problem=None):
        self._watch(resource).set_state(fresh, problem)
        self._watch(resource).notify()

    def attempts(self, verb, resource):
        return [each.name for each in self.writes if (each.verb, each.resource) == (verb, resource)]

    def select(self, resource, namespace, selector, changed, *, fields=None, keep_deleted=False):
        selection = Selection(selector, changed, keep_deleted, self._watch(resource).remove)
        self._watch(resource).add(selection)
        return selection

    async def list(self, resource, namespace, selector):
        things = self.objects.get(resource, {}).values()
        return [each for each in things if selector.matches(each["metadata"].get("labels"))]

    async def create(self, resource, namespace, body):
        name = body["metadata"]["name"]
        self._attempt("create", resource, name)
        self.put(resource, thing := {**body, "metadata": {**body["metadata"], "uid": name}})
        return thing

    async def patch(self, resource, namespace, name, patch):
        self._attempt("patch", resource, name)
        thing = copy.deepcopy(self.objects[resource][name])
        for key in ("labels", "annotations"):
            thing["metadata"][key] = merged(thing["metadata"][key], patch["metadata"].get(key, {}))
        self.put(resource, thing)

    async def delete(self, resource, namespace, name, **options):
        self._attempt("delete", resource, name)
        self.remove(resource, name)

    def _attempt(self, verb, resource, name):
        self.writes.append(SimpleNamespace(verb=verb, resource=resource, name=name))
        if verb in self.refusals:
            raise self.refusals[verb]

    def _watch(self, resource):
        if resource not in self._watches:
            self._watches[resource] = Selections()
            self._watches[resource].set_state(True, None)
        return self._watches[resource]
