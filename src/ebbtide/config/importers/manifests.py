"""Kubernetes objects as pools. They refer to each other, so all the files are read together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from ebbtide.config.checking import Checker
from ebbtide.config.document import read_document
from ebbtide.config.importers import keda, knative
from ebbtide.config.importers.building import build_map, pool_name
from ebbtide.config.importers.objects import Object
from ebbtide.config.problems import START
from ebbtide.config.tree import Entry
from ebbtide.config.variables import Variables
from ebbtide.model.text import listing, quoted

NAME = "KEDA's ScaledObjects or ScaledJobs, Knative's scheduler ConfigMaps"

_CONVERTERS = (keda.convert, knative.convert)


def pools_of(
    objects: Sequence[Object], backend: str | None, taken: Collection[str]
) -> dict[str, Entry] | None:
    """None if no object is of a kind that is read. Problems go to each object's own file."""
    conversions = [convert(objects, backend) for convert in _CONVERTERS]
    read = {each for conversion in conversions for each in conversion.read}
    _name_others([each for each in objects if each not in read])
    pools = [pool for conversion in conversions for pool in conversion.pools]
    wishes = Counter(pool.name for pool in pools)
    names = set(taken)
    by_file: dict[Checker, dict[str, Entry]] = defaultdict(dict)
    for origin, wish, keys in pools:
        if wishes[wish] > 1 and origin.namespace:
            wish = f"{origin.namespace}-{wish}"
        names.add(name := pool_name(wish, names))
        by_file[origin.checker][name] = Entry(keys.at, keys)
    for checker, entries in by_file.items():
        # After an error a pool is incomplete, and more errors would only follow from that one.
        if not checker.problems.errors():
            root = build_map({"backend": backend, "pools": entries}, START)
            # Without variables, so that it is known to be valid before any is set.
            read_document(root, Variables({}, checker.problems), checker)
    named = {name: entry for entries in by_file.values() for name, entry in entries.items()}
    return named if read else None


def _name_others(objects: Sequence[Object]) -> None:
    groups: dict[tuple[Checker, str], list[Object]] = defaultdict(list)
    for each in objects:
        groups[each.checker, each.kind].append(each)
    for (checker, kind), group in groups.items():
        names = listing(quoted(each.name) for each in group)
        message = f"objects of kind {quoted(kind)} are not imported: {names}"
        checker.problems.warn(group[0].node.at, message)
