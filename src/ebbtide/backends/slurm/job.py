"""A worker's request as the options and the script of a batch job. Pure."""

import math
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from ebbtide.backends.remote.ticket import LAUNCHER, Ticket
from ebbtide.backends.slurm.commands import CLIENT_ONLY
from ebbtide.backends.slurm.settings import SlurmJob
from ebbtide.model.profile import Profile

_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def options(
    name: str, job: SlurmJob, profile: Profile | None, licences: Mapping[str, str], ticket: Ticket
) -> list[str]:
    """Any user can list a job's options, so they omit the command, its variables and its token."""
    profile = profile or Profile()
    amounts = {name: each.amount for name, each in profile.executor.resources.items()}
    licensed = {name for name in amounts if name in licences and name not in job.gres}
    values = {
        "job-name": name,
        "chdir": ticket.workdir,
        "output": str(ticket.log).replace("%", "%%"),
        "open-mode": "append",
        # sbatch runs with almost no variables. NONE would load those of the user's login shell.
        "export": "ALL",
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": math.ceil(profile.executor.cores or 1),
        "mem": profile.total_memory and f"{profile.total_memory}M",
        "gres": ",".join(
            f"{job.gres.get(n, n)}:{amounts[n]}" for n in amounts if n not in licensed
        ),
        "licenses": ",".join(f"{licences[n]}:{amounts[n]}" for n in amounts if n in licensed),
        "partition": job.partition,
        "account": job.account,
        "qos": job.qos,
        "time": job.time_limit and math.ceil(job.time_limit / 60),
    }
    given = (f"--{option}={value}" for option, value in values.items() if value)
    return ["--parsable", "--no-requeue", *given, *job.options]


def script(ticket: Ticket, python: Path, slurm_commands: Path) -> str:
    """Only the job's owner and Slurm's administrators can read a script."""
    variables = {"PATH": os.pathsep.join(dict.fromkeys((*_PATH, str(slurm_commands))))}
    if libraries := ticket.env.get("LD_LIBRARY_PATH"):  # A module's Python may need it to start.
        variables["LD_LIBRARY_PATH"] = libraries
    return "\n".join(
        (
            "#!/bin/sh",
            f"unset {' '.join(CLIENT_ONLY)}",
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f"exec {shlex.quote(str(python))} -P -m {LAUNCHER} <<'TICKET'",
            ticket.encode(),
            "TICKET\n",
        )
    )
