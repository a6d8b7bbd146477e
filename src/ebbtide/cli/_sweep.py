"""A parameter sweep: one job for each row of a file, with the row's values filled in."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, BinaryIO

from ebbtide.cli._sweep_file import Row, read
from ebbtide.model.errors import BadInput
from ebbtide.model.text import quoted, suggest

# ${NAME} is the shell's, and {{NAME}} is how to write {NAME}.
_PLACEHOLDER = re.compile(r"\{(\{[^{}]+\})\}|(?<!\$)\{([^{}]+)\}")
_LIKE_A_NAME = re.compile(r"[^\W\d][\w-]*")
_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"}


def jobs_of(job: dict[str, Any], env: Mapping[str, str], file: BinaryIO) -> list[dict[str, Any]]:
    """`env` has those of the job's variables in which parameters are filled in."""
    key, others = job["key"], [*env.values(), job["key"] or ""]
    rows = read(file, _names_in([*job["command"], *others]))
    check(job["command"], others, rows)
    numbered = key and not _names_in([key]) & rows[0].keys()
    return [
        {
            **job,
            "command": [fill(word, row) for word in job["command"]],
            "env": job["env"] | {name: fill(value, row) for name, value in env.items()},
            "key": f"{key}:{number}" if numbered else key and fill(key, row),
        }
        for number, row in enumerate(rows, 1)
    ]


def _names_in(words: Sequence[str]) -> set[str]:
    return {match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]}


def check(command: Sequence[str], others: Sequence[str], rows: Sequence[Row]) -> None:
    columns = {name for row in rows for name in row}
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
    for number, row in enumerate(rows, 1):
        for name in sorted(used & columns - row.keys()):
            raise BadInput(f"row {number} of the sweep has no {quoted(name)}")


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
