"""Which version a pool runs, given what is written and what its groups have found."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ebbtide.scaling.trial import Finding, UpdateStage


class PoolVersion(NamedTuple):
    fingerprint: str
    source: str
    """The pool's text, with its variables not filled in, since they may be secrets."""
    image: str | None
    """The image as it was filled in. It is no secret, and its tag often comes from a variable."""
    group_images: tuple[tuple[str, str], ...]
    """The groups that have an image of their own, each with that image as it was filled in."""


class Rollback(NamedTuple):
    reason: str
    """A clause, such as "its workers kept crashing"."""
    at: float


@dataclass(frozen=True, slots=True)
class UpdateState:
    written: PoolVersion
    stage: UpdateStage = UpdateStage.FIRST
    standing: Finding = Finding.OPEN
    """Whether the written version is known to work, or to fail."""
    good: PoolVersion | None = None
    """The version to go back to."""
    rollback: Rollback | None = None
    number: int = 0

    @property
    def runs_the_good_one(self) -> bool:
        return self.rollback is not None or self.stage is UpdateStage.CHECK

    def after_edit(self, written: PoolVersion) -> Self:
        if written == self.written:
            return self
        if written.fingerprint == self.written.fingerprint and not self.rollback:
            return replace(self, written=written)
        is_untried = self.standing is Finding.OPEN and self.good is None
        good = self.written if self.standing is Finding.WORKS or is_untried else self.good
        number = self.number + 1
        if good and good.fingerprint == written.fingerprint:
            return type(self)(written, UpdateStage.SETTLED, Finding.WORKS, number=number)
        stage = UpdateStage.TRIAL if good else UpdateStage.FIRST
        return type(self)(written, stage, good=good, number=number)

    def after_watching(self, findings: Collection[Finding]) -> Self:
        if Finding.SUSPECT in findings:
            return replace(self, stage=UpdateStage.CHECK, standing=Finding.FAILING)
        works = Finding.WORKS in findings and Finding.FAILING not in findings
        if Finding.PASSED in findings or (works and self.stage is UpdateStage.FIRST):
            return replace(self, stage=UpdateStage.SETTLED, standing=Finding.WORKS)
        if Finding.FAILING in findings or works:
            return replace(self, standing=Finding.WORKS if works else Finding.FAILING)
        return self

    def after_checking(self, findings: Collection[Finding], rollback: Rollback) -> Self:
        """`findings` are those of the groups that suspected the version."""
        if Finding.WORSE in findings:
            return self.rolled_back(rollback)
        return self if Finding.OPEN in findings else replace(self, stage=UpdateStage.TRIAL)

    def rolled_back(self, rollback: Rollback) -> Self:
        return replace(self, stage=UpdateStage.SETTLED, standing=Finding.FAILING, rollback=rollback)
