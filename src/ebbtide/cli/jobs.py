import itertools
import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ebbtide.cli import _options
from ebbtide.cli._output import say, say_json, say_output, say_result, say_table
from ebbtide.client import Client
from ebbtide.client._transport import route
from ebbtide.model.errors import BadInput
from ebbtide.support.text import plural

_STATES = ("pending", "running", "succeeded", "failed", "cancelled")
_project = click.option("--project", metavar="NAME", help="The jobs of this project.")
_definition = click.option(
    "--task-definition", metavar="NAME", help="The jobs of this task definition."
)


@click.group(cls=_options.ListingByDefault)
def jobs() -> None:
    """List and manage jobs, projects and task definitions."""


@jobs.command("list")
@_project
@_definition
@click.option("--only", type=click.Choice(_STATES), help="Jobs in this state.")
@click.option("--after", type=click.IntRange(0), default=0, metavar="ID", help="The next page.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, show_default=True)
@_options.json
@_options.client
def list_(
    client: Client,
    project: str | None,
    task_definition: str | None,
    only: str | None,
    after: int,
    limit: int,
    as_json: bool,
) -> None:
    """List jobs, the oldest first. This is the default."""
    found = client.jobs(project, task_definition, state=only, after=after)
    page = list(itertools.islice(found, limit))
    following = page[-1]["id"] if next(found, None) else None
    if as_json:
        say_json({"jobs": page, "next": following})
        return
    headings = ("ID", "PROJECT", "TASK DEFINITION", "STATE", "ATTEMPTS", "COMMAND", "REASON")
    say_table(headings, map(_job_row, page))
    if following:
        say(f"There are more: --after {following}")


@jobs.command()
@click.argument("id", type=int)
@_options.json
@_options.client
def show(client: Client, id: int, as_json: bool) -> None:
    """Show one job."""
    from datetime import datetime

    job = client.job(id)
    if as_json:
        say_json(job)
        return
    for name, value in job.items():
        if value and name.endswith("_at"):
            value = datetime.fromtimestamp(value).astimezone().isoformat(" ", "seconds")
        if value not in (None, []):
            say(f"{name}: {shlex.join(value) if isinstance(value, list) else value}")


@jobs.command()
@click.argument("id", type=int)
@_options.json
@_options.client
def output(client: Client, id: int, as_json: bool) -> None:
    """Print what a job's last attempt wrote."""
    say_output(client, id, as_json=as_json)


def _add_command(action: str, done: str, summary: str) -> None:
    @jobs.command(action, help=summary)
    @click.argument("ids", metavar="[ID]...", type=int, nargs=-1)
    @_project
    @_definition
    @_options.json
    @_options.client
    def change(
        client: Client,
        ids: tuple[int, ...],
        project: str | None,
        task_definition: str | None,
        as_json: bool,
    ) -> None:
        if bool(ids) == bool(project) or (ids and task_definition):
            raise BadInput("give either ids, or --project and perhaps --task-definition")
        if project:
            body = {"task_definition": task_definition}
            reply = client._request("POST", route("projects", project, action), body)
            lines = [f"{done} {plural(reply['jobs'], 'job')}."]
        else:
            reply = {"jobs": [getattr(client, action)(id) for id in ids]}
            lines = [f"{job['id']}: {job['state']}" for job in reply["jobs"]]
        say_result(reply, "\n".join(lines), as_json)


_add_command("cancel", "Cancelled", "Cancel jobs, or all of a project's that have not finished.")
_add_command("retry", "Retrying", "Run failed or cancelled jobs again, or a project's failed ones.")


@jobs.command()
@_options.json
@_options.client
def projects(client: Client, as_json: bool) -> None:
    """Count the jobs of each project and task definition."""
    found = client.projects()
    if as_json:
        say_json({"projects": found})
    else:
        _say_projects(found)


@jobs.command()
@click.argument("name")
@click.option("--priority", type=int, help="Its weight when projects compete, from 1 to 1000.")
@click.option("--pause/--resume", "paused", default=None, help="Whether its jobs may start.")
@_options.json
@_options.client
def project(client: Client, name: str, as_json: bool, **changes: Any) -> None:
    """Make or change a project."""
    reply = client.set_project(name, **changes)
    if as_json:
        say_json(reply)
    else:
        _say_projects([reply])


@jobs.command()
@click.argument("project")
@click.argument("task_definition")
@_options.application
@_options.profile
@click.option("--image", help="For its evaluators, on Kubernetes.")
@_options.retries
@_options.timeout
@_options.clear("application", "profile", "image", "retries", "timeout")
@_options.json
@_options.client
def define(client: Client, project: str, task_definition: str, as_json: bool, **keys: Any) -> None:
    """Declare or change a task definition. What is left out stays as it is."""
    reply = client.define(project, task_definition, **_options.given(keys))
    if as_json:
        say_json(reply)
    else:
        shown = {key: reply[key] for key in keys if reply.get(key) not in (None, [])}
        say(f"Defined {project}/{task_definition}: {json.dumps(shown, ensure_ascii=False)}")


def _of_team(name: str, thing: Mapping[str, Any]) -> str:
    return f"{name} (team {thing['team']})" if thing.get("team") else name


def _job_row(job: Mapping[str, Any]) -> Sequence[str]:
    command = " ".join(shlex.join(job["command"]).split())
    names = _of_team(job["project"], job), job["task_definition"], job["state"]
    short = command if len(command) <= 40 else f"{command[:37]}..."
    return str(job["id"]), *names, str(job["attempts"]), short, job["reason"] or ""


def _say_projects(projects: Sequence[Mapping[str, Any]]) -> None:
    rows = []
    for project in projects:
        head = (
            _of_team(project["name"], project),
            f"{project['priority']}{' (paused)' * project['paused']}",
        )
        for each in project["task_definitions"]:
            counts = (str(each["jobs"][state]) for state in _STATES)
            rows.append((*head, each["name"], *counts, each["obstacle"] or each["pool"] or ""))
        rows += [head] * (not project["task_definitions"])
    say_table(("PROJECT", "PRIORITY", "TASK DEFINITION", *map(str.upper, _STATES), "POOL"), rows)
