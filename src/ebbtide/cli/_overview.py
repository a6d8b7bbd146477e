"""The pools as tables, for `status` and the live view."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from ebbtide.cli._output import new_table, printable
from ebbtide.support.text import duration, listing, number, quantity

_Json = Mapping[str, Any]


def overview(reply: _Json, *, is_live: bool = False) -> RenderableType:
    """The live view has one line for each pool, or it would push the page's link off the screen."""
    pools = reply["pools"]
    headings = ("POOL", "DESIRED", "STARTING", "READY", "DRAINING", "HELD", "BOUNDS", "READINGS")
    parts: list[RenderableType] = [new_table(headings, map(_pool_row, pools), wraps=not is_live)]
    if budget := [_use(name, **each) for name, each in reply["budget"].items()]:
        parts.append(Text(f"Budget in use: {', '.join(budget)}"))
    for team, resources in reply.get("teams", {}).items():
        if uses := [_team_use(n, **r) for n, r in resources.items() if any(r.values())]:
            parts.append(Text(f"Team {team} uses {', '.join(uses)}"))
    if leader := reply["leader"]:
        followers = listing(leader["followers"]) or "none"
        line = f"Leader: {leader['name']}, in epoch {leader['epoch']}. Followers: {followers}."
        parts.append(Text(printable(line)))
    if reply["dry_run"]:
        parts.append(Text("This is a dry run: nothing is started or stopped.", "yellow"))
    for pool in pools:
        if (update := pool.get("update")) and update["message"] not in pool["problems"]:
            parts.append(Text(printable(f"{pool['name']}: {update['message']}")))
    parts += [_problem(text) for text in (*reply["problems"], *_of_pools(pools, "problems"))]
    parts += [Text(printable(text), "yellow") for text in _of_pools(pools, "warnings")]
    return Group(*parts)


def workers(pools: Sequence[_Json], *, ended: bool) -> RenderableType | None:
    rows = [_worker_row(worker) for pool in pools for worker in pool["workers"]]
    if ended:
        rows += [_ended_row(worker) for pool in pools for worker in pool["ended"]]
    return new_table(("WORKER", "STATE", "FOR", "HOLDS"), rows) if rows else None


def _problem(text: str) -> Text:
    return Text(printable(text).replace("\n", "\n  "), "red")


def _of_pools(pools: Sequence[_Json], key: str) -> Iterator[str]:
    """Many pools may have the same problem or warning, which is then shown once."""
    sharing = defaultdict(list)
    for pool in pools:
        for text in pool.get(key, ()):
            sharing[text].append(pool["name"])
    for text, names in sharing.items():
        yield f"{listing(names, 5)}: {text}"


def _pool_row(pool: _Json) -> Sequence[str]:
    states = Counter(worker["state"] for worker in pool["workers"])
    readings = (
        f"{rule['name']}={'?' if rule['value'] is None else number(rule['value'])}"
        for rule in pool["rules"]
    )
    details = (
        f"{key}={value if isinstance(value, str) else number(value)}"
        for key, value in pool["details"].items()
        if value is not None
    )
    return (
        pool["name"],
        f"{pool['desired']}{' (paused)' if pool['paused'] else ''}",
        *(str(states[state]) for state in ("starting", "ready", "draining")),
        str(sum(bool(worker["holds"]) for worker in pool["workers"])),
        f"{pool['min_replicas']}-{pool['max_replicas']}",
        " ".join([*readings, *details]),
    )


def _worker_row(worker: _Json) -> Sequence[str]:
    return worker["id"], worker["state"], _age(worker), listing(worker["holds"], 4)


def _ended_row(worker: _Json) -> Sequence[str]:
    code = worker["exit_code"]
    return worker["id"], worker["state"], _age(worker), "" if code is None else f"(exit {code})"


def _age(worker: _Json) -> str:
    return duration(time.time() - worker["since"])


def _use(resource: str, used: float, capacity: float) -> str:
    return f"{quantity(resource, used)} of {quantity(resource, capacity)} {resource}"


def _team_use(resource: str, used: float, budget: float) -> str:
    return f"{quantity(resource, used)} {resource} (its budget is {quantity(resource, budget)})"
