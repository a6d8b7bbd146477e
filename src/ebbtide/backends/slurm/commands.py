"""Running Slurm's commands, with none of the controller's variables that they do not need."""

import os
import shutil
from pathlib import Path

from ebbtide.model.backend import Completed
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.probes.command import failure, run_command

TIMEOUT = 30.0
_MAX_OUTPUT = 64 * 2**20
CLIENT_ONLY = ("PATH", "HOME", "LD_LIBRARY_PATH", "KRB5CCNAME")
"""Slurm's commands may need these variables. A job's script removes them again."""
# Leave out the rest: sbatch hands its variables to the job, and SBATCH_*, SQUEUE_* and SCANCEL_*
# would change what the commands do.
_PASSED_ON = (*CLIENT_ONLY, "SLURM_CONF", "SLURM_CONF_SERVER")


def directory_of_commands() -> Path:
    for name in ("scancel", "scontrol", "sbatch", "squeue"):
        if (path := shutil.which(name)) is None:
            raise EbbtideError(f"there is no {name} in PATH; run the controller on a login node")
    return Path(str(path)).parent


async def run(*words: str, input: bytes | None = None) -> Completed:
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if words[0] == "squeue":
        variables["SLURM_TIME_FORMAT"] = "%s"
    try:
        return await run_command(
            words, Path("/"), variables, TIMEOUT, input=input, max_output=_MAX_OUTPUT
        )
    except EbbtideError as error:
        raise EbbtideError(f"{words[0]}: {describe(error)}") from None


async def output_of(*words: str) -> str:
    if (result := await run(*words)).code != 0:
        raise EbbtideError(f"{words[0]} failed: {complaint(result)}")
    return result.stdout


def complaint(result: Completed) -> str:
    """All that a command said, on one line. sbatch gives a limit's name before its last line."""
    lines = (line.rpartition("error: ")[2].strip() for line in result.stderr.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines)))[-400:] or f"it {failure(result)}"
