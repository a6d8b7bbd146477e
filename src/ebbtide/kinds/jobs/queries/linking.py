"""Finding the jobs that new ones are to wait for: by id, by key, or by a sweep's row."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from ebbtide.kinds.jobs.queries.sweeps import without_outdated
from ebbtide.kinds.jobs.results import masked_parameters
from ebbtide.kinds.jobs.values import DefinitionId, NewJob, Parameters, Stage
from ebbtide.model.errors import BadInput
from ebbtide.model.team import name_in, team_in
from ebbtide.store.schema import job_dependencies, jobs, task_definitions
from ebbtide.store.statements import AnyRow, add
from ebbtide.support.text import listing, quoted, suggest

MAX_DEPENDENCIES = 1_000_000
"""One request may add this many pairs of a job and a prerequisite."""
_AT_ONCE = 10_000

_job, _edge = jobs.c, job_dependencies.c
_SUMMARY_COLUMNS = select(_job.id, _job.row_digest, _job.submitted_at, _job.finished_at)


def row_digest(definition: DefinitionId, parameters: Parameters) -> str | None:
    """Names one row of a task definition. A number and its text are the same value."""
    if not parameters:
        return None
    cells = sorted((name, str(value)) for name, value in parameters.items())
    return hashlib.blake2b(json.dumps([definition, cells]).encode(), digest_size=12).hexdigest()


def link(db: Connection, new: Mapping[int, NewJob], first_id: int) -> None:
    """Stores the prerequisites of these jobs, which are among those just inserted."""
    by_id, by_key, awaited = (
        _known_ids(db, new, first_id),
        _known_keys(db, new),
        _AwaitedJobs(db, new),
    )

    def pairs() -> Iterator[dict[str, int]]:
        for id, job in new.items():
            found = set(awaited.prerequisites(id, job)) if job.after_definition else set()
            for name in job.after:
                found.add(_named(name, id, job, by_id, by_key))
            yield from ({"job": id, "prerequisite": each} for each in sorted(found))

    rows, count = pairs(), 0
    while some := list(islice(rows, _AT_ONCE)):
        if (count := count + len(some)) > MAX_DEPENDENCIES:
            raise BadInput(
                f"these jobs have more than {MAX_DEPENDENCIES:,} prerequisites in all; "
                "let one job wait for the many, and the others for that one"
            )
        add(db, job_dependencies, some)


def refuse_outdated(
    db: Connection, given: Sequence[tuple[int, NewJob]], stored: Collection[int]
) -> None:
    """Refuses the key of a stored job that would now have a newer prerequisite.

    Otherwise the summary of an earlier run would pass for that of a study that has gained a row.
    """
    repeated = {id: job for id, job in given if id in stored}
    by_key, awaited = _known_keys(db, repeated), _AwaitedJobs(db, repeated)
    still_to_come = {id for id, _ in given}
    newer: dict[DefinitionId, dict[int, int]] = defaultdict(dict)
    for id, job in given:
        still_to_come.discard(id)
        if id in repeated:
            project = job.definition.id.project
            found = [by_key.get((project, n), 0) if isinstance(n, str) else n for n in job.after]
            for each in found + (awaited.matches(job) if job.after_definition else []):
                if each > id and each not in still_to_come:
                    newer[job.definition.id].setdefault(each, id)
    for definition, missed_by in newer.items():
        for each in sorted(missed_by.keys() - _of_later_rounds(db, definition, missed_by)):
            id = missed_by[each]
            raise BadInput(
                f"the key {quoted(repeated[id].key or '')} belongs to job {id}, which does not "
                f"wait for the newer job {each}; give this one another key"
            )


def _of_later_rounds(
    db: Connection, definition: DefinitionId, missed_by: Mapping[int, int]
) -> set[int]:
    """The jobs that another of this definition waits for, or that come after the stored ones.

    Such jobs cause no refusal, or a script of several rounds could not be run again.
    """
    awaited = select(_edge.prerequisite).where(_edge.job == _job.id, *_is_of(definition))
    first = select(_edge.job).where(_edge.prerequisite.in_(set(missed_by.values())))
    later = first.cte(recursive=True)
    later = later.union(select(_edge.job).where(_edge.prerequisite == later.c.job))
    rows = _among(db, awaited, _edge.prerequisite, missed_by)
    return {row.prerequisite for row in rows}.union(db.scalars(select(later.c.job)))


def _named(
    name: int | str,
    id: int,
    job: NewJob,
    by_id: Mapping[int, str],
    by_key: Mapping[tuple[str, str], int],
) -> int:
    project = job.definition.id.project
    if isinstance(name, str):
        if (found := by_key.get((project, name), id)) >= id:
            raise BadInput(
                f"there is no earlier job with the key {quoted(name)} to wait for in the project "
                f"{quoted(name_in(project))}; submit that job first, and give an id as a number"
            )
        return found
    # Another team's job gets the same error as one that does not exist.
    if name not in by_id or team_in(by_id[name]) != team_in(project):
        raise BadInput(
            f"there is no job {name} to wait for; a finished one is pruned after keep_finished"
        )
    return name


def _known_ids(db: Connection, new: Mapping[int, NewJob], first_id: int) -> dict[int, str]:
    """The project of each job that is named by its id. A new job's id could only be a guess."""
    ids = {n for job in new.values() for n in job.after if isinstance(n, int) and n < first_id}
    return {row.id: row.project for row in _among(db, select(_job.id, _job.project), _job.id, ids)}


def _known_keys(db: Connection, new: Mapping[int, NewJob]) -> dict[tuple[str, str], int]:
    keys: dict[str, set[str]] = defaultdict(set)
    for job in new.values():
        keys[job.definition.id.project].update(n for n in job.after if isinstance(n, str))
    return {
        (project, row.key): row.id
        for project, own in keys.items()
        for row in _among(
            db, select(_job.id, _job.key).where(_job.project == project), _job.key, own
        )
    }


class _AwaitedJobs:
    """Owns what has been read of the task definitions that the new jobs wait for."""

    def __init__(self, db: Connection, new: Mapping[int, NewJob]) -> None:
        self._db = db
        self._columns: dict[DefinitionId, Collection[str]] = {}
        self._whole: dict[DefinitionId, Sequence[AnyRow]] = {}
        self._rows: dict[str | None, list[AnyRow]] = defaultdict(list)
        swept = (job for job in new.values() if job.after_definition and job.parameters)
        digests = {digest for job in swept for digest in self._digests(job)}
        for row in _among(db, _SUMMARY_COLUMNS, _job.row_digest, digests):
            self._rows[row.row_digest].append(row)

    def prerequisites(self, id: int, job: NewJob) -> list[int]:
        if found := self.matches(job, id):
            return found
        definition = _awaited(job)
        has_jobs = job.parameters and self._all_of(definition)
        raise self._mismatch(job) if has_jobs else self._has_no_jobs(definition)

    def matches(self, job: NewJob, before: float = math.inf) -> list[int]:
        """Returns the jobs of the same row, or of every row for a job without parameters."""
        if job.parameters:
            choices: list[Sequence[AnyRow]] = [self._rows[each] for each in self._digests(job)]
        else:
            choices = [self._all_of(_awaited(job))]
        for rows in choices:
            if found := _without_superseded([row for row in rows if row.id < before]):
                return found
        return []

    def _digests(self, job: NewJob) -> list[str | None]:
        """The digest of the job's row, and of the part of it that the earlier sweep has too."""
        if (definition := _awaited(job)) not in self._columns:
            self._columns[definition] = self._columns_of(definition)
        rows, columns = [job.parameters], self._columns[definition]
        if columns and set(columns) < job.parameters.keys():
            rows.append({name: job.parameters[name] for name in columns})
        return [row_digest(definition, row) for row in rows]

    def _mismatch(self, job: NewJob) -> BadInput:
        name, columns = quoted(str(_awaited(job))), self._columns[_awaited(job)]
        if not columns:
            return BadInput(f"the jobs of {name} are not a sweep's rows; wait for them by id")
        if missing := [quoted(each) for each in columns if each not in job.parameters]:
            problem = f"the rows do not match those of {name}, which also have {listing(missing)}"
        else:
            shown = masked_parameters(job.parameters, job.command, job.env)
            cells = listing(quoted(f"{each}={shown[each]}") for each in columns)
            problem = f"no job of {name} matches the row with {cells}"
        return BadInput(f"{problem}; submit both from the same rows")

    def _columns_of(self, definition: DefinitionId) -> list[str]:
        """The columns of the task definition's latest sweep."""
        # The index gives the last job of one stage at once, without reading the others.
        of_one_stage = select(_job.id, _job.parameters).where(*_is_of(definition))
        last = of_one_stage.order_by(_job.priority, _job.id.desc()).limit(1)
        found = [self._db.execute(last.where(_job.stage == each.value)).first() for each in Stage]
        if not (rows := sorted(filter(None, found), key=lambda row: row.id, reverse=True)):
            return []
        if columns := rows[0].parameters:
            return list(columns)
        swept = [row.id for row in self._all_of(definition) if row.row_digest]
        latest = select(_job.parameters).where(_job.id == max(swept, default=0))
        return list(self._db.scalar(latest) or ())

    def _all_of(self, definition: DefinitionId) -> Sequence[AnyRow]:
        if definition not in self._whole:
            # The condition on the stage lets the database use the index.
            where = _job.stage.in_(list(Stage)), *_is_of(definition)
            rows = self._db.execute(_SUMMARY_COLUMNS.where(*where)).all()
            self._whole[definition] = without_outdated(self._db, definition, rows)
        return self._whole[definition]

    def _has_no_jobs(self, definition: DefinitionId) -> BadInput:
        known = task_definitions.c
        names = set(self._db.scalars(select(known.name).where(known.project == definition.project)))
        advice = (
            "submit them first" if definition.name in names else suggest(definition.name, names)
        )
        return BadInput(f"there are no jobs of {quoted(str(definition))} to wait for; {advice}")


def _is_of(definition: DefinitionId) -> list[ColumnElement[bool]]:
    return [_job.project == definition.project, _job.task_definition == definition.name]


def _awaited(job: NewJob) -> DefinitionId:
    return DefinitionId(job.definition.id.project, job.after_definition or "")


def _without_superseded(rows: Sequence[AnyRow]) -> list[int]:
    """Leaves out each finished job whose row has been submitted again since."""
    latest = {row.row_digest: row.submitted_at for row in sorted(rows, key=lambda row: row.id)}
    return [
        row.id
        for row in rows
        if row.finished_at is None
        or row.row_digest is None
        or row.submitted_at == latest[row.row_digest]
    ]


def _among(
    db: Connection,
    query: Select[*tuple[Any, ...]],
    column: ColumnElement[Any],
    values: Collection[Any],
) -> Iterator[AnyRow]:
    """Runs the query for a few of the values at a time, since parameters are limited."""
    remaining = iter(values)
    while some := list(islice(remaining, _AT_ONCE)):
        yield from db.execute(query.where(column.in_(some)))
