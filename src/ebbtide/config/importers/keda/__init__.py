"""KEDA's ScaledObjects and ScaledJobs, each as a pool on Kubernetes."""

from collections.abc import Sequence

from ebbtide.config.importers.building import build_map, literal
from ebbtide.config.importers.keda import authentication
from ebbtide.config.importers.keda.references import References
from ebbtide.config.importers.keda.scaled_job import read_scaled_job
from ebbtide.config.importers.keda.scaled_object import read_scaled_object
from ebbtide.config.importers.objects import Conversion, ImportedPool, Object, distinct
from ebbtide.support.text import closest

_GROUP = "keda.sh"
_BACKEND = "kubernetes"

_READERS = {"ScaledObject": read_scaled_object, "ScaledJob": read_scaled_job}
_KINDS = (*_READERS, *authentication.KINDS)


def convert(objects: Sequence[Object], backend: str | None) -> Conversion:
    for each in objects:
        if each.group == _GROUP and each.kind not in _KINDS:
            if meant := closest(each.kind, _KINDS, cutoff=0.85):
                each.report(f"is of no kind that KEDA has; did you mean {meant!r}?")
        elif each.group != _GROUP and each.kind in _KINDS:
            each.report(f"is not of KEDA 2; convert it to 'apiVersion: {_GROUP}/v1alpha1'")
    read = [each for each in objects if each.kind in _KINDS]
    if not any(each.kind in _READERS for each in read):
        return Conversion([], [])
    own = distinct(each for each in read if each.group == _GROUP)
    authentications = authentication.Authentications(
        each for each in own if each.kind in authentication.KINDS
    )
    references = References()
    pools = []
    for each in (each for each in own if each.kind in _READERS):
        if not each.fields().map("spec"):
            each.report("has no 'spec'; add it")
        elif keys := _READERS[each.kind](each, authentications, references):
            namespace = each.namespace and literal(each.namespace)
            keys = {"backend": backend or _BACKEND, "namespace": namespace, **keys}
            pools.append(ImportedPool(each, each.name, build_map(keys, each.node.at)))
    authentications.warn_unused()
    return Conversion(pools, read)
