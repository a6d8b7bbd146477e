"""Reporting to the controller, and doing what it says."""

import contextlib
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from ebbtide.client import _transport
from ebbtide.evaluator.devices import variables_by_slot
from ebbtide.evaluator.output import BLOCK, BLOCKS_IN_ONE_REPORT
from ebbtide.evaluator.run import Run
from ebbtide.evaluator.scratch import Scratch
from ebbtide.evaluator.threads import in_a_thread
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.support import ctrl_c

_TIMEOUT = 15.0
_RETRY_INTERVAL = 0.5
_REPORT_DELAY = 0.25
"""The pause after filling the last slot, in which a short job can end and save a poll."""
PREFETCH_TIME = 0.1
"""Jobs that have found no free slot within this time are given back."""
ABANDONED_AFTER = 60.0
"""An evaluator that may leave does so after this long without a job or an answer."""
_CREDENTIALS = ("EBBTIDE_WORKER_TOKEN", "EBBTIDE_WORKER_TOKEN_FILE")
"""Jobs do not get these variables, with which they could claim others and read their `env`."""
_SIGNAL_SPREAD = 0.2
"""A scheduler that signals every process may reach a job this long before its evaluator."""
_ROUTE = _transport.route("evaluator")


class _Evaluator:
    """Owns the slots and runs. Other threads and signal handlers post work to the main one."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._session = os.urandom(8).hex()
        self._variables = {k: v for k, v in os.environ.items() if k not in _CREDENTIALS}
        self._slots: list[dict[str, str]] | None = None
        self._runs: dict[tuple[int, int], Run] = {}
        """The runs, each of which stays until the controller has taken its result."""
        self._prefetched: deque[dict[str, Any]] = deque()
        """The jobs that wait for a slot. The next report gives back those that are still here."""
        self._returned: list[dict[str, int]] = []
        self._connections: _transport.Connections = {}
        self._pending_report: dict[str, Any] | None = None
        """The report that awaits its reply. A reply to any earlier report is ignored."""
        self._sequence = 0
        self._report_at = 0.0
        self._is_connected = True
        self._leaving = False
        self._may_leave = bool(self._variables.pop("EBBTIDE_MAY_LEAVE", ""))
        self._shares_signals = bool(self._variables.pop("EBBTIDE_SCHEDULER_SIGNALS_ALL", ""))
        self._cut_short: list[Run] = []
        """The runs that the scheduler's signal ended. With no result reported, they run again."""
        self._answered_at = time.monotonic()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._inbox.put(self._leave))
        while self._has_work() or not self._leaving:
            pause = self._report_at - time.monotonic()
            if self._pending_report is None and pause <= 0:
                self._report()
            try:
                self._inbox.get(timeout=None if self._pending_report else pause)()
            except Empty:
                continue

    def _has_work(self) -> bool:
        if self._leaving and self._shares_signals:
            failed = [key for key, run in self._runs.items() if run.exit_code and not run.timed_out]
            self._cut_short += map(self._runs.pop, failed)
        return bool(self._runs)

    def _leave(self) -> None:
        if self._runs and not self._leaving:
            _say("leaving once the jobs have ended")
            kill = partial(self._inbox.put, self._kill)
            ctrl_c.on_next_press(kill, "press Ctrl-C again to kill the jobs", _say)
        self._leaving = True
        self._interrupt()

    def _kill(self) -> None:
        for run in self._runs.values():
            run.kill()
        self._runs.clear()  # Leave the jobs unreported, so that they run again elsewhere.

    def _on_end(self) -> None:
        # After a pause of this process, the prefetched jobs may have gone to another evaluator.
        if self._prefetched and time.monotonic() < self._report_at:
            self._fill_slots()
        else:
            self._interrupt()

    def _interrupt(self) -> None:
        """Abandons a long poll in order to report. Any other report is answered soon enough."""
        if self._pending_report and self._pending_report["wait"]:
            self._pending_report = None
        if self._is_connected:
            self._report_at = 0.0

    def _report(self) -> None:
        self._returned += ({"id": job["id"], "attempt": job["attempt"]} for job in self._prefetched)
        self._prefetched.clear()
        running, results, sent, room = [], [], {}, BLOCKS_IN_ONE_REPORT * BLOCK
        for run in sorted(self._runs.values(), key=lambda run: run.exit_code is None):
            code, written = run.exit_code, run.output.written
            has_changed = code is not None or written > run.reported
            entry: dict[str, Any] = dict(run.key)
            if blocks := run.output.blocks(max(room, 0) // BLOCK):
                entry["blocks"] = blocks
                room -= len(blocks) * BLOCK
            elif room > 0 and has_changed and (tail := run.output.tail()):
                entry["tail"], sent[run] = tail, written
                room -= min(written, BLOCK)
            if code is not None and "tail" in entry:
                results.append(
                    entry | run.result_fields | {"exit_code": code, "timed_out": run.timed_out}
                )
                room -= len(run.result_fields.get("values", ""))
            else:
                running.append(entry | {"stopping": run.stopping, "obstacle": run.obstacle})
        running += [{**run.key, "stopping": True} for run in self._cut_short]
        has_blocks = any("blocks" in each for each in running)
        self._sequence += 1
        self._pending_report = report = {
            "session": self._session,
            "sequence": self._sequence,
            "slots": 0 if self._leaving else len(self._slots or ()),
            "running": running,
            "results": results,
            "returned": list(self._returned),
            "prefetches": True,
            "wait": self._slots is not None and not (results or has_blocks or self._returned),
            "may_leave": self._may_leave,
            "handles_files": True,
        }
        in_a_thread(partial(self._send, report, sent))

    def _send(self, report: dict[str, Any], sent: dict[Run, int]) -> None:
        try:
            reply = _transport.request_as_worker(
                "POST", _ROUTE, body=report, timeout=_TIMEOUT, connections=self._connections
            )
        except Exception as error:
            self._inbox.put(partial(self._failed, report, error))
        else:
            self._inbox.put(partial(self._answered, report, sent, reply))

    def _failed(self, report: dict[str, Any], error: Exception) -> None:
        if report is not self._pending_report:
            return
        if self._slots is None and isinstance(error, BadInput):
            raise error
        if self._is_connected:
            _say(f"working on, and trying again: {error}")
        for run in self._runs.values():
            run.reported = 0  # The next controller knows nothing of this output.
        self._pending_report, self._is_connected = None, False
        self._report_at = time.monotonic() + _RETRY_INTERVAL
        abandoned = time.monotonic() - self._answered_at > ABANDONED_AFTER
        if self._may_leave and abandoned and not self._runs:
            _say("leaving, since there is no job and no controller")
            self._leaving = True

    def _answered(self, report: dict[str, Any], sent: dict[Run, int], reply: Any) -> None:
        if report is not self._pending_report:
            return  # The controller sends this reply's jobs again.
        if not self._is_connected:
            _say("in touch with the controller")
        self._pending_report, self._is_connected, self._answered_at = None, True, time.monotonic()
        # Only the controller knows that no job is on its way here.
        self._leaving |= reply.get("leave", False)
        if self._slots is None:
            self._slots = variables_by_slot(reply["slots"], reply["resources"])
            if not self._slots:
                raise BadInput("this worker has too few devices for one job")
        for run, written in sent.items():
            run.reported = written
        for each in report["running"]:
            if writer := self._runs.get((each["id"], each["attempt"])):
                writer.output.forget_blocks(len(each.get("blocks", ())))
        for result in report["results"]:
            self._runs.pop((result["id"], result["attempt"]), None)
        for each in reply["stop"]:
            if stale := self._runs.get((each["id"], each["attempt"])):
                stale.stop()
        self._returned.clear()
        self._prefetched += reply["start"]
        self._fill_slots()
        if self._prefetched:
            pause = 0.0 if self._leaving else PREFETCH_TIME
        else:
            pause = _REPORT_DELAY if reply["start"] and not self._free_slots() else 0.0
        self._report_at = time.monotonic() + pause

    def _free_slots(self) -> list[tuple[int, dict[str, str]]]:
        taken = {run.slot for run in self._runs.values() if run.exit_code is None}
        return [each for each in enumerate(self._slots or ()) if each[0] not in taken]

    def _fill_slots(self) -> None:
        failure_delay = _SIGNAL_SPREAD if self._shares_signals else 0.0
        for slot, devices in self._free_slots()[: len(self._prefetched)]:
            job = self._prefetched.popleft()
            self._runs[job["id"], job["attempt"]] = run = Run(
                job, slot, self._scratch, failure_delay
            )
            result_file = self._scratch.result_file(job["id"], job["attempt"])
            run.start(
                self._variables | devices, result_file, partial(self._inbox.put, self._on_end)
            )


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # The log may be on a full disk, and the jobs must go on.
        os.write(2, f"evaluator: {text}\n".encode(errors="replace"))


def main() -> int:
    try:
        with contextlib.closing(Scratch()) as scratch:
            _Evaluator(scratch).run()
    except EbbtideError as error:
        _say(str(error))
        return 2
    return 0
