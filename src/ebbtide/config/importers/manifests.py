"""Kubernetes objects as pools. They refer to each other, so all the files are read together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from ebbtide.config.checking import Checker
from ebbtide.config.document import read_document
from ebbtide.config.importers import hpa, keda
from ebbtide.config.importers.batch import Batch
from ebbtide.config.importers.building import build_map, pool_name
from ebbtide.config.importers.knative import scheduler, serving
from ebbtide.config.importers.objects import ImportedPool, Object, node_at, text_at
from ebbtide.config.problems import START
from ebbtide.config.tree import MapEntry
from ebbtide.config.variables import Variables
from ebbtide.model.kind import NO_HOLD_SOURCE
from ebbtide.support.text import listing, quoted

NAME = (
    "HorizontalPodAutoscalers, KEDA's ScaledObjects, ScaledJobs or HTTPScaledObjects, "
    "Knative's Services or scheduler ConfigMaps"
)

_CONVERTERS = (hpa.convert, keda.convert, serving.convert, scheduler.convert)


def pools_of(batch: Batch, taken: Collection[str]) -> dict[str, ImportedPool]:
    """Returns the pools by their names in a file. Problems go to each object's own file."""
    order = {each: index for index, each in enumerate(batch.objects)}
    pools = [pool for convert in _CONVERTERS for pool in convert(batch)]
    pools.sort(key=lambda pool: order[pool.origin])
    _warn_not_imported([each for each in batch.objects if each not in batch.read])
    _warn_shared_workloads(pools)
    name_counts = Counter(pool.name for pool in pools)
    names, named = set(taken), {}
    for pool in pools:
        preferred, namespace = pool.name, pool.origin.namespace
        if name_counts[preferred] > 1 and namespace:
            preferred = f"{namespace}-{preferred}"
        names.add(name := pool_name(preferred, names))
        named[name] = pool
    _check(named, batch.backend)
    return named


def _check(pools: Mapping[str, ImportedPool], backend: str | None) -> None:
    by_file: dict[Checker, dict[str, MapEntry]] = defaultdict(dict)
    for name, pool in pools.items():
        by_file[pool.origin.checker][name] = MapEntry(pool.keys.at, pool.keys)
    for checker, entries in by_file.items():
        # After an error a pool is incomplete, and more errors would only follow from that one.
        if not checker.problems.errors():
            root = build_map({"backend": backend, "pools": entries}, START)
            # Check with no variables set, so that the new file is valid before the user sets any.
            _, specs, _ = read_document(root, Variables({}, checker.problems), checker)
            for name in (name for name, spec in specs.items() if not spec.has_hold_source):
                pools[name].origin.warn(f"gives a pool with {NO_HOLD_SOURCE}")


def _warn_shared_workloads(pools: Sequence[ImportedPool]) -> None:
    first: dict[object, Object] = {}
    for origin, _, keys in pools:
        if workload := node_at(keys, "workload"):
            identity = origin.namespace, text_at(workload, "kind"), text_at(workload, "name")
            if (other := first.setdefault(identity, origin)) is not origin:
                origin.warn(f"scales the same workload as {other}; merge their pools into one")


def _warn_not_imported(objects: Sequence[Object]) -> None:
    groups: dict[tuple[Checker, str], list[Object]] = defaultdict(list)
    for each in objects:
        groups[each.checker, each.kind].append(each)
    for (checker, kind), group in groups.items():
        names = listing(quoted(each.name) for each in group)
        message = f"objects of kind {quoted(kind)} are not imported: {names}"
        checker.problems.warn(group[0].node.at, message)
