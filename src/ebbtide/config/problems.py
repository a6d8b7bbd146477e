"""What is wrong with a file, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Never, Self

from ebbtide.model.errors import BadInput
from ebbtide.support.secrets import Redactor

MAX_PROBLEMS = 1000


class Place(NamedTuple):
    """A position in a file. Lines and columns count from 1."""

    line: int
    column: int

    @classmethod
    def of(cls, text: str, index: int) -> Self:
        return cls(text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))


START = Place(1, 1)


@dataclass(frozen=True, slots=True)
class Problem:
    path: Path
    line: int
    column: int
    message: str
    is_warning: bool = False

    def __str__(self) -> str:
        level = "warning: " if self.is_warning else ""
        return f"{self.path}:{self.line}:{self.column}: {level}{self.message}"


class ConfigError(BadInput):
    """All of a file's problems, in file order."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Problems:
    """Owns a file's errors and warnings, and the secrets to redact from them."""

    def __init__(self, path: Path, most_warnings: float = MAX_PROBLEMS) -> None:
        self.secrets: set[str] = set()
        self._most_warnings = most_warnings
        self._path = path
        # Dicts drop repeats, since a mistake under an anchor is found once for each use.
        self._found: dict[tuple[Place, str], None] = {}
        self._warnings: dict[tuple[Place, str], None] = {}

    def add(self, at: Place, message: str) -> None:
        if len(self._found) >= MAX_PROBLEMS:
            self.stop(at, f"checking stopped here after {MAX_PROBLEMS} errors; fix those first")
        self._found[at, message] = None

    def warn(self, at: Place, message: str) -> None:
        if len(self._warnings) < self._most_warnings:
            self._warnings[at, message] = None

    def stop(self, at: Place, message: str) -> Never:
        """Raises at once, for a problem after which the rest of the file cannot be understood."""
        self._found[at, message] = None
        raise ConfigError(self.errors()) from None  # The cause may quote the file.

    def raise_any(self) -> None:
        if self._found:
            raise ConfigError(self.errors())

    def errors(self) -> tuple[Problem, ...]:
        return self._in_order(self._found, is_warning=False)

    def warnings(self) -> tuple[Problem, ...]:
        return self._in_order(self._warnings, is_warning=True)

    def _in_order(
        self, found: Iterable[tuple[Place, str]], is_warning: bool
    ) -> tuple[Problem, ...]:
        redact = Redactor(self.secrets)
        return tuple(
            Problem(self._path, *at, redact(message), is_warning)
            for at, message in sorted(found, key=lambda problem: problem[0])
        )
