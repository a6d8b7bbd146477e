"""Giving each task of a new graph its lane."""

from collections.abc import Collection, Hashable
from functools import lru_cache, reduce

from distributed.scheduler import TaskState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import Entry, Ledger
from ebbtide.kinds.dask.marks import Mark
from ebbtide.kinds.dask.messages import DEFAULT_LANE, Instructions, decode, encode
from ebbtide.kinds.dask.stages import Node, profiles_by_task
from ebbtide.model.profile import Profile
from ebbtide.model.text import quoted, suggest

_merged = lru_cache(maxsize=1024)(Profile.merge)


def entries_for(
    ledger: Ledger, tasks: list[TaskState], outputs: Collection[Hashable]
) -> dict[TaskState, Entry]:
    """A task that an earlier graph brought stays in its lane, unless it has been released."""
    instructions = ledger.instructions
    marks = {task: found for task in tasks if (found := list(internals.marks_of(task)))}
    profiles: dict[Hashable, set[str]] = {}
    if marks:
        graph: dict[Hashable, Node] = {}
        for task in tasks:
            persisted = bool(task.who_wants) and task.key not in outputs
            graph[task.key] = _node(task, marks.get(task, []), persisted, instructions)
        profiles = profiles_by_task(graph, merge=instructions.merge_conflicts)

    entries = {}
    for task in tasks:
        if task not in ledger.entries or task.state == "released":
            lane, problem = _lane(profiles.get(task.key, ()), instructions)
            if internals.asks_for_resources(task):
                problem = "this pool's workers have no Dask resources; use with_resources instead"
            entries[task] = Entry(
                lane, problem, task.loose_restrictions, internals.only_moves_data(task)
            )
    return entries


def _node(task: TaskState, marks: list[Mark], persisted: bool, instructions: Instructions) -> Node:
    # A shuffle's outputs are on default workers, with whatever Dask has fused onto them.
    unpacks = any(map(internals.is_barrier, task.dependencies))
    known = {**instructions.named, DEFAULT_LANE: instructions.default}
    given: dict[str, set[str]] = {"stage": set(), "step": set()}
    for profile, scope in () if unpacks else marks:
        given[scope].add(encode(known[profile]) if profile in known else profile)
    return Node(
        inputs=[each.key for each in task.dependencies],
        stage=frozenset(given["stage"]),
        step=frozenset(given["step"]),
        apart=persisted or unpacks or internals.is_shuffle_task(task),
    )


def _lane(texts: Collection[str], instructions: Instructions) -> tuple[str, str | None]:
    """With the reason why there is none, if so."""
    if not texts:
        return DEFAULT_LANE, None
    for name in (text for text in texts if not text.startswith("{")):
        advice = suggest(name, {DEFAULT_LANE, *instructions.named})
        return DEFAULT_LANE, f"the file has no profile {quoted(name)}; {advice}"
    profiles = [decode(text) for text in sorted(texts)]
    if len(profiles) > 1 and not instructions.merge_conflicts:
        both = " and ".join(_described(profile, instructions) for profile in profiles)
        return DEFAULT_LANE, (
            f"one stage has the profiles {both}; "
            'set merge_conflicts, or give one of them scope="step"'
        )
    profile = reduce(_merged, profiles)
    return DEFAULT_LANE if profile == instructions.default else encode(profile), None


def _described(profile: Profile, instructions: Instructions) -> str:
    names = (name for name, each in instructions.named.items() if each == profile)
    return " ".join([*names, f"[{profile}]"])
