"""A pool's updates and rollbacks: the I/O around `scaling/updates.py`.

Each group's step counts crashes and failed requests in a `Trial`, and sums them up as a `Finding`.
When a finding changes, `scaling/updates.py` works out the update's next stage, which is stored
here. A rollback changes `Pool.spec` and not `Pool.written`, so kinds and fleets see it as an
ordinary update.
"""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from ebbtide.control.context import Context
from ebbtide.control.group import Group
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.kind import PoolSpec
from ebbtide.model.template import Template
from ebbtide.scaling.trial import Finding, Symptom, Trial, TrialTerms, UpdateStage
from ebbtide.scaling.updates import PoolVersion, Rollback, UpdateState

log = logging.getLogger(__name__)

_KEY = "state"
_LONGEST_DETAIL = 300
BY_OPERATOR = "an operator asked for that"


class NextVersion(NamedTuple):
    """What a pool is to run next."""

    spec: PoolSpec
    terms: TrialTerms
    state: UpdateState
    suspicion: str


class Updates:
    """Owns a pool's stored `UpdateState`, and the settings of its last good version."""

    def __init__(self, context: Context, pool: str, stored: Mapping[str, Any]) -> None:
        self.state = _loaded(stored[_KEY]) if stored else None
        self.terms = TrialTerms()
        self.suspicion = ""
        """Why the last check began, as a clause."""
        self.left_behind = Trial()
        """The trial of a group that has gone."""
        self._context = context
        self._pool = pool
        self._records = context.store.records(_owner(pool))
        self._specs: dict[PoolVersion, PoolSpec | None] = {}
        """The settings of the written and the good version. None if they cannot be read."""

    @classmethod
    async def load(cls, context: Context, pools: Sequence[str]) -> list[Self]:
        stored = await context.store.load_records([_owner(pool) for pool in pools])
        return [cls(context, pool, stored[_owner(pool)]) for pool in pools]

    def obstacle(self) -> str | None:
        """Why the pool cannot go back, as a clause."""
        if self.state is None or self.state.good is None:
            return "no earlier version of it has worked"
        if self._good_spec(self.state) is None:
            return "the variables that its last good version used have changed, and are not stored"
        return None

    def next_version(self, written: PoolSpec, groups: Collection[Group]) -> NextVersion:
        """Changes nothing, since the pool may fail to apply the result."""
        state, suspicion = self.state, self.suspicion
        images = tuple(written.settings.group_images().items())
        version = PoolVersion(written.version, written.source, written.template.image, images)
        if state is None:
            state = UpdateState(version)
        elif state.stage is UpdateStage.CHECK:
            findings = [g.state.trial.finding for g in groups if g.state.trial.checks]
            findings += [Finding.WORSE] * (self.left_behind.finding is Finding.WORSE)
            state = state.after_checking(findings, Rollback(suspicion, self._context.clock.wall()))
        elif state.stage is not UpdateStage.SETTLED:
            judged = [group for group in groups if group.state.trial.terms == self.terms]
            state = state.after_watching([*filter(None, map(_finding, judged))])
            suspicion = next(filter(None, map(self._suspicion_in, judged)), suspicion)
        state = state.after_edit(version)

        is_at_rest = state.stage is UpdateStage.SETTLED and not state.rollback
        good = None if is_at_rest else self._good_spec(state)
        if good and good.identity != written.identity:
            state, good = UpdateState(version, number=state.number + 1), None
        if state.runs_the_good_one and good is None:
            state = replace(state, stage=UpdateStage.TRIAL, rollback=None)
        spec = written.with_workers_of(good) if good and state.runs_the_good_one else written
        terms = TrialTerms(state.stage, state.number, may_go_back=good is not None)
        return NextVersion(spec, terms, state, suspicion)

    def follow(self, upcoming: NextVersion, written: PoolSpec) -> None:
        before, state = self.state, upcoming.state
        if upcoming.terms != self.terms:
            self.left_behind = self.left_behind.handed_on()
        self.state, self.terms, self.suspicion = state, upcoming.terms, upcoming.suspicion
        self._specs = {each: spec for each, spec in self._specs.items() if each == state.good}
        self._specs[state.written] = written
        if before is None or _dumped(before) != _dumped(state):
            self._save(state)
        if before and before.number == state.number and before.stage is not state.stage:
            self._log(before.stage, state)

    def note_gone(self, trial: Trial) -> None:
        """Keeps a group's trial, unless that would lose the result of another group's check."""
        kept = self.left_behind
        is_outdated = kept.terms.number != trial.terms.number
        if trial.terms == self.terms and (
            trial.checks or is_outdated or kept.doubts == trial.doubts
        ):
            self.left_behind = trial

    def roll_back(self) -> None:
        """The pool carries the order out when it is next configured."""
        if obstacle := self.obstacle():
            raise BadInput(f"pool {self._pool} cannot go back, since {obstacle}")
        assert self.state
        if not self.state.rollback:
            state = self.state.rolled_back(Rollback(BY_OPERATOR, self._context.clock.wall()))
            self._save(state)
            self.state = state
            self._log(UpdateStage.SETTLED, state)

    async def flush(self) -> None:
        """Raises unless the state is stored."""
        assert self.state
        await self._records.save({_KEY: _dumped(self.state)})

    def close(self) -> None:
        self._context.writes.cancel(self)

    def _save(self, state: UpdateState) -> None:
        self._context.writes.start(self, lambda: self._records.save({_KEY: _dumped(state)}))

    def _good_spec(self, state: UpdateState) -> PoolSpec | None:
        if (good := state.good) is None:
            return None
        if good not in self._specs:
            self._specs[good] = self._recalled(good)
        spec = self._specs[good]
        return spec if spec and spec.version != state.written.fingerprint else None

    def _recalled(self, version: PoolVersion) -> PoolSpec | None:
        """Variables get their present values, so the good version gets a new password too."""
        try:
            spec = _with_images(self._context.recall(version.source), version)
        except EbbtideError:
            return None
        # A variable that is no longer set is left as it was written, and no worker can use that.
        is_unfilled = "${" in json.dumps([spec.template.env, spec.backend_settings.of_workers()])
        return None if is_unfilled and spec.version != version.fingerprint else spec

    def _suspicion_in(self, group: Group) -> str | None:
        trial = group.state.trial
        if trial.finding is not Finding.SUSPECT or trial.suspicion is None:
            return None
        if trial.suspicion.symptom is Symptom.ERRORS:
            errors = trial.suspicion.errors
            return f"the new version failed {errors.failed:.0f} of {errors.total:.0f} requests"
        problems = (w.instance.unhealthy or w.instance.problem for w in group.workers)
        detail = group.problem or next(filter(None, problems), None)
        if trial.suspicion.symptom is Symptom.CANNOT_START:
            text = "the new version's workers could not be started"
        else:
            text = "the new version's workers kept failing"
            if not group.fleet.traits.restarts_workers and (last := group.journal.last_failure):
                detail = f"{last.worker.name} {last.summary}"
        return f"{text} ({group.redact(detail)[:_LONGEST_DETAIL]})" if detail else text

    def _log(self, before: UpdateStage, state: UpdateState) -> None:
        about = {"pool": self._pool}
        if state.rollback:
            log.warning(
                "goes back to its last good version: %s", state.rollback.reason, extra=about
            )
        elif state.stage is UpdateStage.CHECK:
            log.warning("tries its last good version again: %s", self.suspicion, extra=about)
        elif before is UpdateStage.CHECK:
            log.info("tries the new version again, which may not be at fault", extra=about)
        elif before is UpdateStage.TRIAL:
            log.info("has finished its update", extra=about)


def _finding(group: Group) -> Finding | None:
    """A scheduler that stays up says nothing about the workers."""
    finding = group.state.trial.finding
    is_good = finding in (Finding.WORKS, Finding.PASSED)
    return None if is_good and group.spec.supporting else finding


def _with_images(spec: PoolSpec, version: PoolVersion) -> PoolSpec:
    spec = replace(spec, settings=spec.settings.with_group_images(dict(version.group_images)))
    if (image := version.image) == spec.template.image:
        return spec
    # Build a new template, since a copy would keep the cached revision.
    keys: dict[str, Any] = {**dict(spec.template), "image": image}
    settings = spec.settings.model_copy(update={"image": image})
    return replace(spec, settings=settings, template=Template.model_construct(**keys))


def _dumped(state: UpdateState) -> dict[str, Any]:
    """A check is not stored. After a restart the trial goes on, and finds the fault again."""
    stage = UpdateStage.TRIAL if state.stage is UpdateStage.CHECK else state.stage
    return {
        "written": state.written._asdict(),
        "stage": stage.name,
        "standing": state.standing.name,
        "good": state.good and state.good._asdict(),
        "rollback": state.rollback and state.rollback._asdict(),
    }


def _loaded(record: Mapping[str, Any]) -> UpdateState:
    return UpdateState(
        _version(record["written"]),
        UpdateStage[record["stage"]],
        Finding[record["standing"]],
        record["good"] and _version(record["good"]),
        record["rollback"] and Rollback(**record["rollback"]),
    )


def _version(record: Mapping[str, Any]) -> PoolVersion:
    images = tuple((group, image) for group, image in record["group_images"])
    return PoolVersion(record["fingerprint"], record["source"], record["image"], images)


def _owner(pool: str) -> str:
    return f"pool/{pool}/updates"
