"""A pool's `run` as a container's command."""

import re

from ebbtide.model.settings import Command

# Quoted text and escapes, or else an operator. `2>&1` is a redirection, not an operator.
_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[<>]&|(&&|\|\||[;&|()`\n#{}])""", re.DOTALL)
_VARIABLE = re.compile(r"\$\{[^{}'\"]*\}")
_ASSIGNMENTS = re.compile(r"""(?:\s*\w+=(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])*\s)*\s*""")
_NOT_PROGRAM = re.compile(
    r"[.:!]|cd|command|do|done|elif|else|esac|eval|exec|exit|export|fi|read|set|source|then|time"
    r"|trap|ulimit|umask|unset|wait|.*=.*"
)


def literal(text: str) -> str:
    """Kubernetes would expand $(NAME) and halve $$."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def container_command(command: Command) -> list[str]:
    words = ["/bin/sh", "-c", in_place(command)] if isinstance(command, str) else command
    return [literal(word) for word in words]


def in_place(line: str) -> str:
    """Makes the last program of a plain sequence the container's main process.

    A container ends with its main process, and a shell that dies of SIGTERM passes nothing on.
    """
    line, start = line.strip(), 0
    for token in _TOKEN.finditer(_VARIABLE.sub(lambda match: "_" * len(match[0]), line)):
        if token[1] in ("&&", ";", "\n"):
            start = token.end()
        elif token[1]:
            return line
    assignments = _ASSIGNMENTS.match(line, start)
    assert assignments
    program = line[assignments.end() :].split()[:1]
    if not program or _NOT_PROGRAM.fullmatch(program[0]) or "<<" in line:
        return line
    return f"{line[: assignments.end()]}exec {line[assignments.end() :]}"
