"""Globs over names with slashes. Only a step that is ** crosses them."""

import fnmatch
import re

MAX_ALTERNATIVES = 100

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LITERAL = re.compile(r"[^*?\[]*")

_Steps = list[re.Pattern[str] | None]
"""A pattern for each step of a path. None stands for **."""


class Glob:
    def __init__(self, text: str) -> None:
        patterns = _alternatives(text)
        self._alternatives = [_steps(pattern) for pattern in patterns]
        self.start = _LITERAL.findall(text.partition("{")[0])[0]
        """The literal prefix of every match."""
        self.is_flat = not any("/" in pattern or pattern == "**" for pattern in patterns)

    def matches(self, name: str) -> bool:
        return any(len(steps) in _reached(steps, name) for steps in self._alternatives)

    def reaches_into(self, folder: str) -> bool:
        return any(_reached(steps, folder) - {len(steps)} for steps in self._alternatives)


def _alternatives(text: str) -> list[str]:
    done, pending = [], [text]
    while pending:
        pattern = pending.pop()
        if braces := _BRACES.search(pattern):
            before, after = pattern[: braces.start()], pattern[braces.end() :]
            pending += [before + choice + after for choice in braces[1].split(",")]
        else:
            done.append(pattern)
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise ValueError(f"has more than {MAX_ALTERNATIVES} alternatives; use wildcards")
    return done


def _steps(pattern: str) -> _Steps:
    parts = pattern.split("/")
    if not all(parts):
        raise ValueError("has an empty step; write one such as *.csv or **/*.csv")
    if any("**" in part and part != "**" for part in parts):
        raise ValueError("has ** within a name; write it as a step of its own, as in **/*.csv")
    parts += ["*"] * (parts[-1] == "**")
    return [None if part == "**" else re.compile(fnmatch.translate(part)) for part in parts]


def _reached(steps: _Steps, name: str) -> set[int]:
    """The numbers of steps that the name can consume. A regex could take exponential time."""
    reached = _skipping(steps, {0})
    for part in name.split("/"):
        following = set()
        for at in reached - {len(steps)}:
            if (step := steps[at]) is None:
                following.add(at)
            elif step.match(part):
                following.add(at + 1)
        reached = _skipping(steps, following)
    return reached


def _skipping(steps: _Steps, reached: set[int]) -> set[int]:
    for at, step in enumerate(steps):
        if step is None and at in reached:
            reached.add(at + 1)
    return reached
