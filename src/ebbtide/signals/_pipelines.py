"""Noticing that a command in a shell pipeline failed, although the pipeline's last one did not."""

import re
import shutil

from ebbtide.model.backend import Completed
from ebbtide.model.errors import EbbtideError
from ebbtide.model.settings import Command

_MARK = "ebbtide-exit-codes:"
# Unlike `pipefail`, which not every /bin/sh has, this trap does not change what the line does.
_REPORT = f"trap 'echo \"{_MARK} ${{PIPESTATUS[*]}}\" >&2' EXIT; "
_REPORTED = re.compile(rf"{_MARK} ([\d ]*)\n")
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_READER_LEFT = (128 + 13, 23)
"""How a command exits when `head` stops reading: by SIGPIPE, or with curl's write error."""


def reporting(command: Command) -> Command:
    """The same command, made to report each exit code of its last pipeline where bash exists."""
    if isinstance(command, str) and _PIPE.search(command) and (bash := shutil.which("bash")):
        return (bash, "--posix", "-O", "xpg_echo", "-c", _REPORT + command, "sh")
    return command


def checked(command: Command, result: Completed) -> Completed:
    """Takes the report out of the result, and gives it the exit code of a command that failed."""
    codes = [int(code) for report in _REPORTED.findall(result.stderr) for code in report.split()]
    stderr = _REPORTED.sub("", result.stderr)
    result = result._replace(stderr=stderr)
    if result.code or "broken pipe" in stderr.lower():
        return result
    # A silent 1 is how grep, pgrep and their like say that they found nothing.
    harmless = (0, *_READER_LEFT) if stderr.strip() else (0, 1, *_READER_LEFT)
    if failed := [code for code in codes if code not in harmless]:
        return result._replace(code=failed[0])
    # The codes are unknown without bash, or inside $(...). A zero with a complaint is no reading.
    has_pipe = _PIPE.search(command if isinstance(command, str) else " ".join(command))
    if has_pipe and len(codes) < 2 and stderr.strip() and result.stdout.strip() == "0":
        last_line = stderr.strip().splitlines()[-1]
        raise EbbtideError(f"the command printed 0 after an error: {last_line[:300]}")
    return result
