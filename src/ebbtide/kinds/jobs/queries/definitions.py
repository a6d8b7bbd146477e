"""Projects and task definitions."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, select

from ebbtide.kinds.jobs.queries import sweeps
from ebbtide.kinds.jobs.queries.changes import Changes
from ebbtide.kinds.jobs.values import Definition, DefinitionId, Project, Stage
from ebbtide.model.errors import BadInput
from ebbtide.model.profile import Profile
from ebbtide.model.team import SEPARATOR, qualified, team_in
from ebbtide.store.schema import jobs, projects, task_definitions
from ebbtide.store.statements import AnyRow, put
from ebbtide.support.text import quoted

MAX_DEFINITIONS = 10_000
MAX_PROJECTS = 10_000
"""Both limits are for each team, so that none can use up another's room."""

_definition = task_definitions.c
_PROJECT = select(projects).where(projects.c.name == bindparam("name"))
_DEFINITION = select(task_definitions).where(
    _definition.project == bindparam("project"), _definition.name == bindparam("name")
)
_HAS_JOBS = exists().where(
    jobs.c.stage.in_(list(Stage)),  # This condition lets the database use the index.
    jobs.c.project == _definition.project,
    jobs.c.task_definition == _definition.name,
)


def load(db: Connection, changes: Changes) -> None:
    changes.projects += [Project(*row) for row in db.execute(select(projects))]
    changes.definitions += map(_from_row, db.execute(select(task_definitions)))


def set_project(
    db: Connection,
    changes: Changes,
    name: str,
    priority: int | None = None,
    paused: bool | None = None,
) -> None:
    """Creates or changes a project. An argument that is None leaves its field as it is."""
    row = db.execute(_PROJECT, {"name": name}).first()
    if not row and _count(db, projects.c.name, team_in(name)) >= MAX_PROJECTS:
        raise _too_many(MAX_PROJECTS, "projects")
    old = Project(*(row or [name]))
    new = Project(name, priority or old.priority, old.paused if paused is None else paused)
    put(db, projects, [new._asdict()])
    changes.projects.append(new)


def declare(db: Connection, changes: Changes, id: DefinitionId, fields: Mapping[str, Any]) -> None:
    """Creates or changes a task definition. Fields that are not given stay as they are."""
    row = db.execute(_DEFINITION, id._asdict()).first()
    if row is None:
        _check_room(db, {id})
    before = _from_row(row) if row else Definition(id)
    _save(db, changes, replace(before, **fields, declared=True))


def _save(db: Connection, changes: Changes, definition: Definition) -> None:
    if not db.execute(_PROJECT, {"name": definition.id.project}).first():
        put(db, projects, [Project(definition.id.project)._asdict()])
        changes.projects.append(Project(definition.id.project))
    profile = definition.profile
    row = {
        **definition.id._asdict(),
        "applications": definition.applications,
        "profile": profile.model_dump(mode="json") if isinstance(profile, Profile) else profile,
        "image": definition.image,
        "retries": definition.retries,
        "timeout": definition.timeout,
        "declared": definition.declared,
    }
    put(db, task_definitions, [row])
    changes.definitions.append(definition)


def use(db: Connection, changes: Changes, wanted: Collection[Definition]) -> None:
    """Creates the new definitions. A job may not change a stored one, which other jobs share."""
    ids = {each.id for each in wanted}
    _check_room(db, {id for id in ids if not db.execute(_DEFINITION, id._asdict()).first()})
    for each in wanted:
        if (row := db.execute(_DEFINITION, each.id._asdict()).first()) is None:
            _save(db, changes, each)
            continue
        for key in ("applications", "profile"):
            if (value := getattr(each, key)) and value != getattr(_from_row(row), key):
                raise BadInput(
                    f"the task definition {quoted(str(each.id))} differs in its {key}; "
                    "leave that out, use another name, or change it with 'ebbtide jobs define'"
                )


def _check_room(db: Connection, new: Collection[DefinitionId]) -> None:
    """Checks the limits once for all new definitions, since counting the rows is slow."""
    for team in {id.team for id in new}:
        own = [id for id in new if id.team == team]
        names = {id.project for id in own}
        names -= set(db.scalars(select(projects.c.name).where(projects.c.name.in_(names))))
        if _count(db, projects.c.name, team) + len(names) > MAX_PROJECTS:
            raise _too_many(MAX_PROJECTS, "projects")
        if _count(db, _definition.project, team) + len(own) > MAX_DEFINITIONS:
            raise _too_many(MAX_DEFINITIONS, "task definitions")


def _count(db: Connection, project: ColumnElement[str], team: str | None) -> int:
    """Counts the rows in which this column has one of the team's projects."""
    prefix = qualified(team, "")
    is_own = (
        func.substr(project, 1, len(prefix)) == prefix if team else ~project.contains(SEPARATOR)
    )
    return db.execute(select(func.count(project)).where(is_own)).scalar_one()


def _too_many(most: int, what: str) -> BadInput:
    return BadInput(f"there would be more than {most} {what}; share some")


def remove(db: Connection, changes: Changes, id: DefinitionId) -> None:
    this = _definition.project == id.project, _definition.name == id.name
    if not _forget(db, changes, *this):
        raise BadInput(f"the task definition {quoted(str(id))} has jobs that are not pruned yet")


def forget_unused(db: Connection, changes: Changes) -> None:
    _forget(db, changes, ~_definition.declared)


def _forget(db: Connection, changes: Changes, *which: Any) -> bool:
    unused = delete(task_definitions).where(*which, ~_HAS_JOBS)
    rows = db.execute(unused.returning(_definition.project, _definition.name)).all()
    changes.forgotten += (ids := [DefinitionId(*row) for row in rows])
    sweeps.forget(db, ids)
    plain = projects.c.priority == Project("").priority, ~projects.c.paused
    empty = delete(projects).where(*plain, ~exists().where(_definition.project == projects.c.name))
    changes.forgotten_projects += db.scalars(empty.returning(projects.c.name))
    return bool(rows)


def _from_row(row: AnyRow) -> Definition:
    return Definition(
        id=DefinitionId(row.project, row.name),
        applications=tuple(row.applications),
        profile=Profile(**row.profile) if isinstance(row.profile, dict) else row.profile,
        image=row.image,
        retries=row.retries,
        timeout=row.timeout,
        declared=row.declared,
    )
