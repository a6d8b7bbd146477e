"""A parameter sweep: one job for each row of a file, with the row's values filled in."""

import re
import sys
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, BinaryIO

from ebbtide.cli._output import note
from ebbtide.cli._sweep_file import read
from ebbtide.model.errors import BadInput
from ebbtide.model.submitted import MAX_PARAMETERS, size_of_parameters
from ebbtide.support.text import quoted, suggest

# ${NAME} is the shell's, and {{NAME}} is how to write {NAME}.
_PLACEHOLDER = re.compile(r"\{(\{[^{}]+\})\}|(?<!\$)\{([^{}]+)\}")
_LIKE_A_NAME = re.compile(r"[^\W\d][\w-]*")
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"}


def jobs_of(
    job: dict[str, Any], env: Mapping[str, str], file: BinaryIO, data_lines: Container[int] = ()
) -> Callable[[], Iterable[dict[str, Any]]]:
    """Checks the whole file, and returns a function that makes each job as it is needed.

    `env` has those of the job's variables in which parameters are filled in.
    """
    key, others = job["key"], [*env.values(), job["key"] or ""]
    paths = {name: job[name] for name in ("inputs", "outputs") if name in job}
    others += [job.get("workdir", ""), *(path for each in paths.values() for path in each)]
    sweep = read(file, _names_in([*job["command"], *others]), data_lines)
    check(job["command"], others, set(sweep.columns))
    for text in sweep.notes:
        note(f"{file.name}: {text}")
    numbered = key and _names_in([key]).isdisjoint(sweep.columns)
    said = set[str]()

    def parameters(row: Mapping[str, str]) -> Mapping[str, str]:
        kept = _shortest_cells(row)
        if len(kept) < len(row) and not said:
            said.add(name := min(row.keys() - kept.keys()))
            note(f"{file.name}: long cells, as of {quoted(name)}, are left out of the results")
        return kept

    return lambda: (
        {
            **job,
            "command": [fill(word, row) for word in job["command"]],
            "env": job["env"] | {name: fill(value, row) for name, value in env.items()},
            "key": f"{key}:{number}" if numbered else key and fill(key, row),
            "parameters": parameters(row),
            **{name: [fill(path, row) for path in each] for name, each in paths.items()},
            **({"workdir": fill(job["workdir"], row)} if "workdir" in job else {}),
        }
        for number, row in enumerate(sweep.rows(), 1)
    )


def _shortest_cells(row: Mapping[str, str]) -> Mapping[str, str]:
    """Returns the row's shortest cells, up to the size that a job may store."""
    if size_of_parameters(row) <= MAX_PARAMETERS:
        return row
    room = MAX_PARAMETERS
    by_size = sorted((size_of_parameters({name: value}), name) for name, value in row.items())
    kept = {name for size, name in by_size if (room := room - size) >= 0}
    return {name: value for name, value in row.items() if name in kept}


def parse_data_lines(given: Sequence[str]) -> Container[int]:
    numbers = [part.strip() for each in given for part in each.split(",")]
    if "all" in numbers:
        return range(sys.maxsize)
    for number in numbers:
        if not (number.isdecimal() and len(number) < 10):
            raise BadInput(
                f"--data-line {quoted(number)} is not a line number; write one, or 'all'"
            )
    return set(map(int, numbers))


def _names_in(words: Sequence[str]) -> set[str]:
    return {match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]}


def check(command: Sequence[str], others: Sequence[str], columns: set[str]) -> None:
    scripts = _scripts(command)
    for name in sorted(_names_in(scripts) & columns):
        raise BadInput(
            f"{{{name}}} would become shell text; "
            f'pass it as --env VALUE={{{name}}}, and write "$VALUE" in the script'
        )
    used = _names_in([*(word for word in command if word not in scripts), *others])
    for name in sorted(filter(_LIKE_A_NAME.fullmatch, used - columns)):
        advice = f"{suggest(name, columns)} (for the text itself, write {{{{{name}}}}})"
        raise BadInput(f"the sweep has no parameter {quoted(name)}; {advice}")
    if not used & columns:
        raise BadInput(f"the command uses no parameter; put in one such as {{{min(columns)}}}")


def fill(word: str, row: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: match[1] or row.get(match[2], match[0]), word)


def _scripts(command: Sequence[str]) -> list[str]:
    """The arguments that a shell would read as its program."""
    scripts, in_shell, next_is_script, is_value = [], False, False, False
    for word in command:
        if not in_shell:
            in_shell = PurePath(word).name in _SHELLS
        elif word.startswith(("-", "+")) and " " not in word:
            next_is_script |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*|--command", word))
            is_value = bool(re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", word))
        elif is_value:
            is_value = False
        else:
            scripts += [word] * next_is_script
            in_shell = next_is_script = False
    return scripts
