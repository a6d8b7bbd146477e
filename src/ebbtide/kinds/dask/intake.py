"""Giving each task of a new graph its lane."""

from collections.abc import Collection, Hashable
from functools import cache, partial

from distributed.scheduler import TaskState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import Entry, LaneLedger
from ebbtide.kinds.dask.marks import Mark
from ebbtide.kinds.dask.messages import SchedulerInstructions
from ebbtide.kinds.dask.stages import TaskNode, profiles_by_task
from ebbtide.kinds.engines.lanes import DEFAULT_LANE, decode, encode
from ebbtide.model.profile import InvalidProfile, Profile
from ebbtide.support.text import quoted, suggest


def entries_for(
    ledger: LaneLedger, tasks: list[TaskState], outputs: Collection[Hashable]
) -> dict[TaskState, Entry]:
    """A task that an earlier graph brought stays in its lane, unless it has been released."""
    instructions = ledger.instructions
    marks = {task: found for task in tasks if (found := list(internals.marks_of(task)))}
    profiles: dict[Hashable, set[str]] = {}
    if marks:
        graph: dict[Hashable, TaskNode] = {}
        for task in tasks:
            persisted = bool(task.who_wants) and task.key not in outputs
            graph[task.key] = _node(task, marks.get(task, []), persisted, instructions)
        fused = _fused(tasks, graph)
        steps = {key: node for key, node in graph.items() if key not in fused}
        steps |= {alias: graph[key] for key, alias in fused.items()}
        profiles = profiles_by_task(steps, merge=instructions.merge_conflicts)
        profiles |= {key: profiles[alias] for key, alias in fused.items()}
        _follow_markers(list(filter(internals.is_marker, marks)), graph, profiles)

    entries = {}
    lane_for = cache(partial(_lane, instructions))
    for task in tasks:
        if task not in ledger.entries or task.state == "released":
            lane, problem = lane_for(frozenset(profiles.get(task.key, ())))
            if internals.asks_for_resources(task):
                problem = "this pool's workers have no Dask resources; use with_resources instead"
            entries[task] = Entry(
                lane, problem, task.loose_restrictions, internals.only_moves_data(task)
            )
    return entries


def _fused(tasks: list[TaskState], graph: dict[Hashable, TaskNode]) -> dict[Hashable, Hashable]:
    """Maps each fused task's key to the key of the alias that is named after its last step.

    Dask names a fused task after all its parts. These can differ within one step, and a regrouping
    would then look like several one-to-one steps.
    """
    found: dict[Hashable, Hashable] = {}
    for alias in filter(internals.is_alias, tasks):
        for task in filter(internals.is_fused, alias.dependencies):
            is_only_reader = task.key in graph and len(task.dependents) == 1
            if is_only_reader and not (graph[task.key].apart or graph[alias.key].apart):
                found[task.key] = alias.key
    return found


def _follow_markers(
    markers: list[TaskState], graph: dict[Hashable, TaskNode], profiles: dict[Hashable, set[str]]
) -> None:
    """Gives each marker's profile to the step that it stands for, even if others read that too.

    The step runs once. So if its readers gave it different profiles, it runs under one of them.
    """
    for marker in sorted(markers, key=lambda marker: sorted(profiles[marker.key])):
        own, task = graph[marker.key].step, marker
        while task.dependencies and (internals.is_marker(task) or internals.is_alias(task)):
            [task] = task.dependencies
            if (node := graph.get(task.key)) is None or node.apart:
                break
            if own and node.step:  # One step has been given a profile twice.
                profiles[marker.key] = profiles[marker.key] | node.step
            elif own or not profiles[task.key]:
                profiles[task.key] = profiles[marker.key]


def _node(
    task: TaskState, marks: list[Mark], persisted: bool, instructions: SchedulerInstructions
) -> TaskNode:
    # A shuffle's outputs are on default workers, with whatever Dask has fused onto them.
    unpacks = any(map(internals.is_barrier, task.dependencies))
    known = {**instructions.named, DEFAULT_LANE: instructions.default}
    given: dict[str, set[str]] = {"stage": set(), "step": set()}
    for profile, scope in () if unpacks else marks:
        given[scope].add(encode(known[profile]) if profile in known else profile)
    return TaskNode(
        inputs=[each.key for each in task.dependencies],
        stage=frozenset(given["stage"]),
        step=frozenset(given["step"]),
        apart=persisted or unpacks or internals.is_shuffle_task(task),
    )


def _lane(instructions: SchedulerInstructions, texts: Collection[str]) -> tuple[str, str | None]:
    """Returns the lane for these profiles, and the problem if the task cannot run."""
    if not texts:
        return DEFAULT_LANE, None
    for name in (text for text in texts if not text.startswith("{")):
        advice = suggest(name, {DEFAULT_LANE, *instructions.named})
        return DEFAULT_LANE, f"the file has no profile {quoted(name)}; {advice}"
    profiles, default = [decode(text) for text in sorted(texts)], instructions.default
    try:
        if instructions.merge_conflicts and len(profiles) > 1:
            shapes = {Profile.merge(*profiles, default=default).resolve(default)}
        else:
            shapes = {profile.resolve(default) for profile in profiles}
    except InvalidProfile as error:
        return DEFAULT_LANE, str(error)
    if len(shapes) > 1:
        both = " and ".join(_described(profile, instructions) for profile in profiles)
        return DEFAULT_LANE, (
            f"one stage has the profiles {both}; "
            'set merge_conflicts, or give one of them scope="step"'
        )
    [profile] = shapes
    return DEFAULT_LANE if profile == default else encode(profile), None


def _described(profile: Profile, instructions: SchedulerInstructions) -> str:
    names = (name for name, each in instructions.named.items() if each == profile)
    return " ".join([*names, f"[{profile}]"])
