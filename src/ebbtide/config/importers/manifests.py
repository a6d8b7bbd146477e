"""Kubernetes objects as pools. They refer to each other, so all the files are read together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from ebbtide.config.checking import Checker
from ebbtide.config.document import read_document
from ebbtide.config.importers import keda, knative
from ebbtide.config.importers.building import build_map, pool_name
from ebbtide.config.importers.objects import Object
from ebbtide.config.problems import START
from ebbtide.config.tree import MapEntry
from ebbtide.config.variables import Variables
from ebbtide.support.text import listing, quoted

NAME = "KEDA's ScaledObjects or ScaledJobs, Knative's scheduler ConfigMaps"

_CONVERTERS = (keda.convert, knative.convert)


def pools_of(
    objects: Sequence[Object], backend: str | None, taken: Collection[str]
) -> dict[str, MapEntry] | None:
    """Returns None if no object can be imported. Problems go to each object's own file."""
    conversions = [convert(objects, backend) for convert in _CONVERTERS]
    read = {each for conversion in conversions for each in conversion.read}
    _warn_not_imported([each for each in objects if each not in read])
    pools = [pool for conversion in conversions for pool in conversion.pools]
    name_counts = Counter(pool.name for pool in pools)
    names = set(taken)
    by_file: dict[Checker, dict[str, MapEntry]] = defaultdict(dict)
    for origin, preferred, keys in pools:
        if name_counts[preferred] > 1 and origin.namespace:
            preferred = f"{origin.namespace}-{preferred}"
        names.add(name := pool_name(preferred, names))
        by_file[origin.checker][name] = MapEntry(keys.at, keys)
    for checker, entries in by_file.items():
        # After an error a pool is incomplete, and more errors would only follow from that one.
        if not checker.problems.errors():
            root = build_map({"backend": backend, "pools": entries}, START)
            # Check with no variables set, so that the new file is valid before the user sets any.
            read_document(root, Variables({}, checker.problems), checker)
    named = {name: entry for entries in by_file.values() for name, entry in entries.items()}
    return named if read else None


def _warn_not_imported(objects: Sequence[Object]) -> None:
    groups: dict[tuple[Checker, str], list[Object]] = defaultdict(list)
    for each in objects:
        groups[each.checker, each.kind].append(each)
    for (checker, kind), group in groups.items():
        names = listing(quoted(each.name) for each in group)
        message = f"objects of kind {quoted(kind)} are not imported: {names}"
        checker.problems.warn(group[0].node.at, message)
