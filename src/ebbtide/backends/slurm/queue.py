"""Reading what squeue prints. Its --json differs between releases, and sacct may not exist."""

import os
import re
from typing import NamedTuple

from ebbtide.backends.remote.scheduler import Allocation, AllocationPhase
from ebbtide.model.errors import EbbtideError
from ebbtide.model.worker import Exit
from ebbtide.support.text import quoted

FORMAT = "Name:|,JobID:|,State:|,NodeList:|,EndTime:|,PreemptTime:|,exit_code:|,Reason:"
_WAITING = {
    *("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD"),
    "SPECIAL_EXIT",
}
_REMOVED = {"CANCELLED", "DEADLINE", "NODE_FAIL", "PREEMPTED", "REVOKED", "TIMEOUT"}
_FAILED = {"BOOT_FAIL", "FAILED", "OUT_OF_MEMORY"}
_ENDED = {"COMPLETED", *_REMOVED, *_FAILED}
_IMPOSSIBLE = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied|MaxMemPerLimit"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed|(Assoc|QOS)(Max\w+Per(Job|Node)|Min)\w*"
)
"""The reasons that no amount of waiting removes."""
_PREFERRED = (AllocationPhase.RUNNING, AllocationPhase.PENDING, AllocationPhase.ENDED)


class _Row(NamedTuple):
    id: str
    state: str
    node: str
    end_time: str
    preempt_time: str
    wait_status: str
    reason: str


def job_name(worker: str, installation: str) -> str:
    """The installation is in the name, since a site's plugin may overwrite a job's comment."""
    return f"{worker}@{installation}"


def parse(text: str, installation: str) -> dict[str, Allocation]:
    """The installation's jobs by worker. Of two with one name, a running job is preferred."""
    found: list[tuple[str, Allocation]] = []
    for line in text.splitlines():
        name, *fields = (field.strip() for field in line.split("|", len(_Row._fields)))
        worker, _, mark = name.rpartition("@")
        if mark == installation:
            # Fail on a line that cannot be read. Its job would otherwise seem to have vanished.
            if len(fields) != len(_Row._fields) or not fields[0].isdigit():
                raise EbbtideError(f"squeue printed {quoted(line)}, which cannot be read")
            found.append((worker, _allocation(_Row(*fields))))
    found.sort(key=lambda pair: (_PREFERRED.index(pair[1].phase), int(pair[1].id)), reverse=True)
    return dict(found)


def _allocation(row: _Row) -> Allocation:
    state = row.state.lower().replace("_", " ")
    why = "" if row.reason in ("None", "") else f" ({row.reason})"
    # Leave out the job's id, so that jobs which wait for one reason are listed together.
    reason = f"Slurm has its job as {state}{why}"
    if row.state in _WAITING:
        is_impossible = bool(_IMPOSSIBLE.fullmatch(row.reason))
        return Allocation(
            row.id, AllocationPhase.PENDING, reason=reason, is_impossible=is_impossible
        )
    if row.state in _ENDED:
        exit = _exit(row, f"Slurm job {row.id} ended as {row.state}{why}")
        return Allocation(
            row.id,
            AllocationPhase.ENDED,
            row.node,
            is_removed=row.state in _REMOVED,
            exit=exit,
            # Slurm rounds its times down to the second.
            ended_at=int(row.end_time) + 0.5 if row.end_time.isdigit() else None,
        )
    is_usual = row.state in ("RUNNING", "COMPLETING") and row.reason != "Prolog"
    return Allocation(
        row.id,
        AllocationPhase.RUNNING,
        row.node or None,
        reason=None if is_usual else reason,
        ends_at=float(row.end_time) if row.end_time.isdigit() else None,
        is_preempted=row.preempt_time.isdigit(),
    )


def _exit(row: _Row, summary: str) -> Exit:
    if row.reason == "JobLaunchFailure":
        return Exit(None, f"{summary}; can its node write to the pool's slurm.logs?", failed=True)
    code = None
    # A node that has failed may only be cut off, with its processes still running.
    if row.state != "NODE_FAIL" and row.wait_status.isdigit():
        status = int(row.wait_status) & 0xFFFF
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    # The summary would hide a worker's own last words, where it only repeats the exit code.
    is_plain = row.state == "COMPLETED" or row.reason == "NonZeroExitCode"
    return Exit(code, "" if is_plain else summary, failed=row.state in _FAILED)
