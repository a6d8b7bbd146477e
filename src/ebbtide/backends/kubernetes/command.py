"""A pool's `run` as a container's command."""

import re

from ebbtide.model.settings import Command

# Quoted text and escapes, or else an operator. `2>&1` is a redirection, not an operator.
_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[<>]&|(&&|\|\||[;&|()`\n#{}])""", re.DOTALL)
_EXPANSION = re.compile(r"""\$\{[^{}'"]*\}|\$\([^()'"`\\#]*\)""")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NESTED = re.compile(r"\$[({]|`")
_TRAP = re.compile(r"(?:^|[;&\n])\s*trap\s")
_ASSIGNMENTS = re.compile(r"""(?:\s*\w+=(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])*\s)*\s*""")
_NOT_PROGRAM = re.compile(
    r"[.:!]|cd|command|do|done|elif|else|esac|eval|exec|exit|export|fi|read|set|source|then|time"
    r"|trap|ulimit|umask|unset|wait|.*=.*"
)
# The main process is the oldest one that has this container's root and no parent in the pod.
_SIGNALLING = """
main=
for each in /proc/[0-9]*; do
  pid=${each#/proc/}
  [ "$pid" != $$ ] && [ "$each/root" -ef / ] && read -r stat < "$each/stat" || continue
  stat=${stat##*) ? }
  if [ "${stat%% *}" = 0 ] && [ "$pid" -le "${main:-$pid}" ]; then main=$pid; fi
done
kill -s "$1" "$main" && while kill -0 "$main"; do sleep 1; done
"""


def literal(text: str) -> str:
    """Kubernetes would expand $(NAME) and halve $$."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def container_command(command: Command) -> list[str]:
    words = ["/bin/sh", "-c", in_place(command)] if isinstance(command, str) else command
    return [literal(word) for word in words]


def signalling(signal: str) -> list[str]:
    """A preStop hook that sends this signal to the container's main process, and awaits its exit.

    The kubelet itself can send only SIGTERM, and does so as soon as the hook has ended.
    """
    return ["/bin/sh", "-c", _SIGNALLING, "ebbtide", signal.removeprefix("SIG")]


def in_place(line: str) -> str:
    """Makes the last program of a plain sequence the container's main process.

    A container ends with its main process, and a shell that dies of SIGTERM passes nothing on.
    """
    line, start = line.strip(), 0
    masked = _masked(line)
    for token in _TOKEN.finditer(masked):
        if token[1] in ("&&", ";", "\n"):
            start = token.end()
        elif token[1] or (token[0][0] == '"' and _NESTED.search(token[0])):
            return line  # In "$(echo "a;b")", the second quote does not end the first.
    assignments = _ASSIGNMENTS.match(masked, start)
    assert assignments
    program = masked[assignments.end() :].split()[:1]
    # A trap would be lost with the shell that set it.
    if not program or _NOT_PROGRAM.fullmatch(program[0]) or "<<" in line or _TRAP.search(masked):
        return line
    return f"{line[: assignments.end()]}exec {line[assignments.end() :]}"


def _masked(line: str) -> str:
    """Of the same length, with simple expansions as plain words and continued lines joined."""
    joined = _ESCAPE.sub(lambda match: "  " if match[1] == "\n" else match[0], line)
    return _EXPANSION.sub(lambda match: "." * len(match[0]), joined)
