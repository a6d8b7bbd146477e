"""KEDA's ScaledObjects, ScaledJobs and HTTPScaledObjects, each as a pool on Kubernetes."""

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.keda import authentication, http
from ebbtide.config.importers.keda.scaled_job import read_scaled_job
from ebbtide.config.importers.keda.scaled_object import read_scaled_object
from ebbtide.config.importers.objects import ImportedPool, Object, items_at, text_at
from ebbtide.support.text import closest

GROUP = "keda.sh"

_READERS = {"ScaledObject": read_scaled_object, "ScaledJob": read_scaled_job}
_GROUPS = {**dict.fromkeys((*_READERS, *authentication.KINDS), GROUP), http.KIND: http.GROUP}


def convert(batch: Batch) -> list[ImportedPool]:
    _check_kinds(batch)
    served = batch.take(http.GROUP, http.KIND)
    # The add-on makes a ScaledObject for each HTTPScaledObject, which says nothing more.
    scaled = [
        each
        for each in batch.take(GROUP, *_READERS)
        if not batch.find(http.GROUP, http.KIND, each.owner(http.KIND), each)
    ]
    if not (scaled or served):
        return []
    authentications = authentication.Authentications(
        batch.take(GROUP, *authentication.KINDS), batch
    )
    scaled_by = {
        http.read_by(each, trigger, batch): each
        for each in scaled
        for trigger in items_at(each.node, "spec", "triggers")
    }

    def read(source: Object) -> Keys | None:
        if source.kind in _READERS:
            return _READERS[source.kind](source, batch, authentications)
        if (scaler := scaled_by.get(source)) is None:
            return http.read_http_scaled_object(source, batch)
        if text_at(scaler.node, "spec", "advanced", "scalingModifiers", "formula"):
            source.warn(f"is left out: keep it, since the formula of {scaler} reads the add-on")
        return None

    pools = batch.pools([*scaled, *served], read)
    authentications.warn_unused()
    return pools


def _check_kinds(batch: Batch) -> None:
    for each in batch.objects:
        group = _GROUPS.get(each.kind)
        if group and each.group != group:
            each.report(f"is not of KEDA 2; convert it to 'apiVersion: {group}/v1alpha1'")
        elif not group and each.group in _GROUPS.values():
            meant = closest(each.kind, _GROUPS, cutoff=0.85)
            if meant:
                each.report(f"is of no kind that KEDA has; did you mean {meant!r}?")
