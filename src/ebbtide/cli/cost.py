import time
from typing import Any

import click

from ebbtide.cli import _options
from ebbtide.cli._output import note, say, say_json, say_table
from ebbtide.client import Client
from ebbtide.support.text import amount


@click.command()
@click.argument("pool", required=False)
@_options.since
@click.option(
    "--by",
    type=click.Choice(["pool", "group", "team", "project"]),
    default="pool",
    help="Choose what each row stands for. The default is a pool.",
)
@_options.json
@_options.client
def cost(client: Client, pool: str | None, since: float | None, by: str, as_json: bool) -> None:
    """Show the workers' time and what it has cost.

    With POOL, count only that pool.
    """
    report = client.cost(since=since or 0, by=by, pool=pool)
    if as_json:
        say_json(report)
        return
    rows, total = report["rows"], report["total"]
    if not rows:
        say(f"No worker has run{' since then' if since else ' yet'}.")
        return
    if len(rows) > 1:
        rows = [*rows, total | {"name": "(total)"}]
    columns = {by.upper(): [row["name"] or f"(no {by})" for row in rows]}
    if by != "team" and any(row.get("team") for row in rows):
        columns["TEAM"] = [row.get("team") or "" for row in rows]
    columns["WORKER-HOURS"] = [amount(row["worker_seconds"] / 3600) for row in rows]
    for activity in ("busy", "idle", "unknown"):
        columns[activity.upper()] = [_share(row, f"{activity}_seconds") for row in rows]
    for heading, key, unit in _AMOUNTS:
        if any(row[key] is not None for row in report["rows"]):
            columns[heading] = [_shown(row[key], unit) for row in rows]
    say(f"From {_moment(report['since'])} to {_moment(report['until'])}\n")
    say_table(list(columns), zip(*columns.values(), strict=True))
    if hours := total["estimated_seconds"] / 3600:
        note(f"note: {amount(hours)} worker-hours are estimated, since workers ended unobserved")
    if total["cost"] is None:
        note("note: to see the cost, give a pool or a profile a 'price' for one worker-hour")
    elif hours := total["unpriced_seconds"] / 3600:
        note(f"note: the cost leaves out {amount(hours)} worker-hours that had no price")


_AMOUNTS = (
    ("COST", "cost", 1),
    ("PEAK", "peak", None),
    ("HOURS IF FIXED", "fixed_worker_seconds", 3600),
    ("COST IF FIXED", "fixed_cost", 1),
)


def _shown(value: float | None, unit: int | None) -> str:
    return "-" if value is None else amount(value / unit) if unit else str(value)


def _share(row: dict[str, Any], key: str) -> str:
    return f"{row[key] / (row['worker_seconds'] or 1):.0%}"


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))
