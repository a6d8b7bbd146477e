"""Finding a graph's stages, and the profiles that each has been given. It knows nothing of Dask.

A step is the tasks whose keys have one name. Two steps are in one stage if no task of either
touches two of the other.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple


class TaskNode(NamedTuple):
    inputs: Collection[Hashable] = ()
    stage: frozenset[str] = frozenset()
    """The profiles that this task gives to its whole stage."""
    step: frozenset[str] = frozenset()
    """The profiles given to this task alone."""
    apart: bool = False
    """Whether the task is in no stage, like a shuffle's own tasks and persisted results."""


def profiles_by_task(
    graph: Mapping[Hashable, TaskNode], *, merge: bool
) -> dict[Hashable, set[str]]:
    """Without `merge`, a conflict is left on the tasks at and after the point where it arises."""
    later, earlier, regrouped = _links(graph)
    profiles: defaultdict[Hashable, set[str]] = defaultdict(set)
    given = {(_step(key), profile) for key, node in graph.items() for profile in node.stage}
    for start, profile in given:
        waiting = [start]
        while waiting:
            if profile not in profiles[step := waiting.pop()]:
                profiles[step].add(profile)
                waiting += later[step]

    # Spread profiles backwards, but not to a step that something outside the stage reads too.
    waiting = [step for claimed in list(profiles) for step in earlier[claimed]]
    while waiting:
        step = waiting.pop()
        first, *others = (profiles[each] for each in later[step])
        if step in regrouped or not first > profiles[step] or (len(first) > 1 and not merge):
            continue
        if all(other == first for other in others):
            profiles[step] = first
            waiting += earlier[step]
    return {key: set(node.step) or profiles[_step(key)] for key, node in graph.items()}


def _step(key: Hashable) -> Hashable:
    return key[0] if isinstance(key, tuple) else key


def _family(key: Hashable) -> Hashable:
    """Returns the key's name. Delayed tasks have no common name, so they all share None."""
    return key[0] if isinstance(key, tuple) else None


_Links = defaultdict[Hashable, list[Hashable]]


def _links(graph: Mapping[Hashable, TaskNode]) -> tuple[_Links, _Links, set[Hashable]]:
    """The one-to-one links forwards and backwards, and the steps that are also read otherwise."""
    readers = Counter((source, _family(key)) for source, key in _edges(graph))
    sources = Counter((key, _family(source)) for source, key in _edges(graph))
    is_narrow: dict[tuple[Hashable, Hashable], bool] = {}
    for source, key in _edges(graph):
        alone = readers[source, _family(key)] == sources[key, _family(source)] == 1
        apart = graph[key].apart or source not in graph or graph[source].apart
        link = _step(source), _step(key)
        is_narrow[link] = is_narrow.get(link, True) and alone and not apart

    # A rechunk may pass some chunks through whole. It regroups if any of its tasks does.
    regrouping = set()
    for key, node in graph.items():
        links = [(_step(source), _step(key)) for source in node.inputs]
        if links and not any(is_narrow[link] for link in links):
            regrouping.add(_step(key))
    is_narrow = {link: narrow and link[1] not in regrouping for link, narrow in is_narrow.items()}

    later: _Links = defaultdict(list)
    earlier: _Links = defaultdict(list)
    for (first, second), narrow in is_narrow.items():
        if narrow and first != second:
            later[first].append(second)
            earlier[second].append(first)
    return later, earlier, {first for (first, _), narrow in is_narrow.items() if not narrow}


def _edges(graph: Mapping[Hashable, TaskNode]) -> Iterable[tuple[Hashable, Hashable]]:
    return ((source, key) for key, node in graph.items() for source in node.inputs)
