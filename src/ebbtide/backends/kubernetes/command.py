"""A pool's `run` as a container's command."""

import re

from ebbtide.model.settings import Command

# Quoted text and escapes, or else an operator. `2>&1` is a redirection, not an operator.
_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[<>]&|(&&|\|\||[;&|()`\n#{}])""", re.DOTALL)
_EXPANSION = re.compile(r"""\$\{[^{}'"]*\}|\$\([^()'"`\\#]*\)""")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NESTED = re.compile(r"\$[({]|`")
_TRAP = re.compile(r"(?:^|[;&\n])\s*trap\s")
_OWN_HANDLING = re.compile(r"(?:^|[\s;&|])(?:exec|trap)\s")
_ASSIGNMENTS = re.compile(r"""(?:\s*\w+=(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])*\s)*\s*""")
_NOT_PROGRAM = re.compile(
    r"[.:!]|cd|command|do|done|elif|else|esac|eval|exec|exit|export|fi|read|set|source|then|time"
    r"|trap|ulimit|umask|unset|wait|.*=.*"
)
# The main process is the oldest one that has this container's root and no parent in the pod.
_FINDING_MAIN = """
look() { read -r stat < "/proc/$1/stat" && stat=${stat##*) } && state=${stat%% *} &&
  stat=${stat#* } && parent=${stat%% *}; }
main= programs=
for each in /proc/[0-9]*; do
  pid=${each#/proc/}
  [ "$pid" != $$ ] && [ "$each/root" -ef / ] && look "$pid" || continue
  if [ "$parent" = 0 ] && [ "$pid" -le "${main:-$pid}" ]; then main=$pid; fi
done"""
# If the main process is a shell, it is frozen so that it starts nothing more, and its programs get
# the signal instead. A program that reads a pipe is left to end with its input.
_SIGNALLING = """
if [ "$2" = shell ] && kill -s STOP "$main"; then
  for each in /proc/[0-9]*; do
    pid=${each#/proc/}
    look "$pid" && [ "$parent" = "$main" ] || continue
    programs="$programs $pid"
    [ -p "$each/fd/0" ] || kill -s "$1" "$pid"
  done
fi
if [ -z "$programs" ]; then kill -s "$1" "$main"; kill -s CONT "$main"; fi
for pid in ${programs:-$main}; do
  while look "$pid" && [ "$state" != Z ]; do sleep 1; done
done
kill -s TERM "$main"; kill -s CONT "$main"; exit 0
"""
# Process 1 ignores SIGTERM until it has a handler, and a shell never gets one. So this script waits
# for the handler during the container's first 30 s, and signals the programs under a shell itself.
# With an EXIT trap, bash catches every fatal signal, such as 4, and still passes none on.
# An init such as tini only passes the signal on, so its child is taken for the main process.
# A marker file keeps a second run from signalling again, which many workers take for "quit now".
# The script prints while it waits, or a load balancer would close its idle connection.
# A shell that is process 1 cannot be frozen, so whatever it starts next is interrupted at once.
_DELIVERING = """
handles() {
  while read -r key mask; do
    [ "$key" != SigCgt: ] || return $(( (0x${mask#"${mask%????}"} >> (${2:-15} - 1) & 1) == 0 ))
  done < "/proc/$1/status"
}
is_plain_shell() {
  { [ "/proc/$1/exe" -ef /bin/sh ] || [ "/proc/$1/exe" -ef /bin/bash ]; } &&
    { ! handles "$1" || handles "$1" 4; }
}
children() {
  for each in /proc/[0-9]*; do
    look "${each#/proc/}" 2>/dev/null && [ "$parent" = "$1" ] && echo "${each#/proc/}"
  done
}
start_time() { look "$1" && set -- $stat && echo "${19}"; }
deliver() {
  if is_plain_shell "$1"; then
    shells="$1 $shells"; kill -s STOP "$1"
    for child in $(children "$1"); do deliver "$child"; done
  else
    programs="$programs $1"
    { [ "$1" != "$main" ] && [ -p "/proc/$1/fd/0" ]; } || kill -s "$signal" "$1"
  fi
}
read -r name < "/proc/$main/comm"
case $name in tini*|docker-init|dumb-init|catatonit)
  init=$main
  for pid in $(children "$init"); do
    [ "$main" != "$init" ] && [ "$main" -lt "$pid" ] || main=$pid
  done
esac
tenths=$(( ($(start_time $$) - $(start_time "$main")) / 10 )) shells=
until [ "$main" != 1 ] || handles 1 || is_plain_shell 1 || [ $((tenths += 1)) -ge 300 ]; do
  sleep 0.1
done
[ "$1" = always ] || is_plain_shell "$main" || exit 0
marker=/dev/shm/.ebbtide-signalled-$main-$(start_time "$main")
if [ -e "$marker" ]; then signal=0; else signal=TERM; (: > "$marker"); fi
deliver "$main"
for pid in $programs; do
  while look "$pid" && [ "$state" != Z ]; do echo >&2; sleep 0.1; done
done
for pid in $shells; do kill -s TERM "$pid"; kill -s CONT "$pid"; done
[ -z "$shells" ] || [ "$main" != 1 ] || { kill -s INT 1; kill -INT -1; }
exit 0
"""
KILL = ["/bin/sh", "-c", "kill -s TERM 1; kill -s INT 1; kill -KILL -1"]
"""Ends a container. Its process 1 takes no SIGKILL from inside, and may have missed SIGTERM.

After `-s KILL`, dash would take `-1` for an option.
"""
KILL_SHARED = ["/bin/sh", "-c", "kill -KILL -1"]
"""Ends all the containers of a pod that has one process namespace."""


def literal(text: str) -> str:
    """Escapes dollars, since Kubernetes would expand $(NAME) and halve $$."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def container_command(command: Command) -> list[str]:
    words = ["/bin/sh", "-c", in_place(command)] if isinstance(command, str) else command
    return [literal(word) for word in words]


def pre_stop(command: Command | None, signal: str) -> list[str] | None:
    """A hook that gives the worker its stop signal and waits, where the kubelet would fail to.

    The kubelet sends only SIGTERM, and only to the main process. A shell that dies of that takes
    its programs with it, in the middle of their tasks.
    """
    is_shell = isinstance(command, str) and _stays_a_shell(command)
    if signal == "SIGTERM" and not is_shell:
        return None
    arguments = signal.removeprefix("SIG"), "shell" if is_shell else "program"
    return ["/bin/sh", "-c", _FINDING_MAIN + _SIGNALLING, "ebbtide", *arguments]


def delivering_sigterm(*, always: bool) -> list[str]:
    """A command that makes sure that SIGTERM reaches a worker whose image is not known.

    It returns once the kubelet's own signal would work. Where that never would, or with `always`,
    it signals the worker itself and waits for it to exit.
    """
    when = "always" if always else "if-needed"
    return ["/bin/sh", "-c", _FINDING_MAIN + _DELIVERING, "ebbtide", when]


def _stays_a_shell(line: str) -> bool:
    """Whether the shell remains the main process, and does not handle signals itself."""
    return not _OWN_HANDLING.search(_masked(in_place(line)))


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
    """Blanks out simple expansions and joins continued lines, keeping the line's length."""
    joined = _ESCAPE.sub(lambda match: "  " if match[1] == "\n" else match[0], line)
    return _EXPANSION.sub(lambda match: "." * len(match[0]), joined)
