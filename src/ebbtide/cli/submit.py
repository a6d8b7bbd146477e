import hashlib
import os
import re
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import click

from ebbtide.cli import _options
from ebbtide.cli._output import note, say, say_json, say_output
from ebbtide.client import Client
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.submitted import about_existing
from ebbtide.support.text import listing, plural, quoted


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--project",
    required=True,
    metavar="NAME",
    help="Add the jobs to this project, which is made on first use.",
)
@click.option(
    "--task-definition",
    required=True,
    metavar="NAME",
    help="Add the jobs to this task definition, which is made on first use.",
)
@_options.application
@_options.profile
@_options.retries
@_options.timeout
@click.option(
    "--env",
    metavar="NAME[=VALUE]",
    multiple=True,
    help="Give the jobs this variable. Without a value, it is copied from your environment.",
)
@click.option(
    "--priority",
    type=int,
    help="Within a task definition, the job with the highest priority starts first.",
)
@click.option(
    "--key",
    help="Submitting the same key again gives the same job, and runs nothing. A sweep's "
    "rows get KEY:1, KEY:2 and so on, unless the key names a {COLUMN}.",
)
@click.option(
    "--sweep",
    type=click.File("rb"),
    help="Add a job for each row of this CSV or JSON Lines file. {COLUMN} stands for the "
    "row's value.",
)
@click.option(
    "--data-line",
    "data_lines",
    metavar="N",
    multiple=True,
    help="Treat this line of the sweep as a job, whatever it looks like. 'all' means every line.",
)
@click.option(
    "--after",
    type=int,
    metavar="ID",
    multiple=True,
    help="Wait until this job has succeeded. Repeat the option for several.",
)
@click.option(
    "--after-definition",
    metavar="NAME",
    help="Wait for this task definition's job of the same row, or without --sweep for all "
    "of its jobs.",
)
@click.option(
    "--workdir", metavar="DIR", help="Run in this directory, which must exist on the workers."
)
@click.option(
    "--input",
    "inputs",
    metavar="PATH",
    multiple=True,
    help="Send this file or directory. The job then runs in a fresh directory.",
)
@click.option(
    "--output",
    "outputs",
    metavar="GLOB",
    multiple=True,
    help="Store the files that match when the job ends, for 'jobs fetch' and later jobs.",
)
@click.option(
    "--wait",
    is_flag=True,
    help="Wait for the jobs, and print one job's output or a sweep's totals. Exit with 1 "
    "unless all succeed.",
)
@_options.json
@_options.client
def submit(
    client: Client,
    command: tuple[str, ...],
    env: tuple[str, ...],
    key: str | None,
    sweep: BinaryIO | None,
    data_lines: tuple[str, ...],
    wait: bool,
    as_json: bool,
    **common: Any,
) -> None:
    """Add a job to the queue, or one for each row of a sweep."""
    from ebbtide.cli._sweep import jobs_of, parse_data_lines

    if data_lines and not sweep:
        raise BadInput("--data-line names a line of a sweep; give the file with --sweep")
    for word in (word for word in (*command, *env) if re.search("[\ud800-\udfff]", word)):
        raise BadInput(f"{quoted(word.partition('=')[0])} is not UTF-8 text")
    common = {name: value for name, value in common.items() if value not in (None, ())}
    job = {**common, "command": command, "env": dict(map(_variable, env)), "key": key}
    written = dict(_variable(each) for each in env if "=" in each)
    jobs = jobs_of(job, written, sweep, parse_data_lines(data_lines)) if sweep else lambda: [job]
    if sweep and job.keys() & {"after_definition", "inputs", "outputs"}:
        client._check(jobs())  # A long sweep takes several requests, and a late row may be wrong.
    ids = client._submit(jobs())
    if sweep and ids:
        _record_sweep(client, sweep.name, ids, common)
    reply: dict[str, object] = {"ids": ids}
    if earlier := about_existing(ids.existing):
        note(earlier.replace("--project PROJECT", shlex.join(["--project", common["project"]])))
        reply["existing"] = [{"id": id, "state": state} for id, state in ids.existing.items()]
    if not wait:
        if as_json:
            say_json(reply)
        else:
            say("\n".join(map(str, ids)))
        for obstacle in client._states(ids[:1])["obstacles"]:
            note(obstacle)
        if "after" in job or "after_definition" in job:
            _note_blocked(client, ids, common)
        return

    from ebbtide.cli import _progress

    states = _progress.wait(client, ids)
    unsuccessful = [id for id, state in states.items() if state != "succeeded"]
    if as_json:
        say_json({**reply, "states": [states[id] for id in ids]})
    elif sweep:
        say(_progress.summary(Counter(states.values())))
    else:
        say_output(client, ids[0])
    if unsuccessful:
        first = client.job(unsuccessful[0])
        why = first["reason"] or f"it was {first['state']}"
        others = f" Nor did {listing(map(str, unsuccessful[1:]))}." * (len(unsuccessful) > 1)
        which = "The earlier job" if first["id"] in ids.existing else "Job"
        note(f"{which} {first['id']} did not succeed: {why}.{others}")
        sys.exit(1)


def _record_sweep(client: Client, name: str, ids: list[int], common: dict[str, Any]) -> None:
    if not (path := Path(name).resolve()).is_file():
        return  # A pipe has no name by which its next submission could be recognised.
    file = hashlib.sha256(bytes(path)).hexdigest()[:32]
    try:
        outdated = client._record_sweep(common["project"], common["task_definition"], file, ids)
    except EbbtideError as error:  # The jobs are stored, so their ids must still be printed.
        note(f"--after-definition will also wait for rows that {name} no longer has: {error}")
        return
    if outdated:
        jobs = plural(outdated, "earlier job")
        note(f"--after-definition will leave out {jobs}, for rows that {name} no longer has.")


def _note_blocked(client: Client, ids: list[int], common: dict[str, Any]) -> None:
    where = common["project"], common["task_definition"]
    first = next(client.jobs(*where, state="blocked", after=min(ids) - 1), None)
    if first and first["id"] in ids:
        note(f"Job {first['id']} is blocked: {first['reason']}.")


def _variable(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals and name not in os.environ:
        raise BadInput(f"--env {quoted(name)} is not set here; write NAME=VALUE")
    return name, value if equals else os.environ[name]
