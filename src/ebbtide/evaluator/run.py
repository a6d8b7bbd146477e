"""One attempt at a job: a process group, and what it writes."""

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ebbtide.evaluator import result
from ebbtide.evaluator.output import Output
from ebbtide.evaluator.scratch import Scratch
from ebbtide.evaluator.threads import in_a_thread

if TYPE_CHECKING:
    from ebbtide.evaluator.attempt_files import AttemptFiles

_LARGEST_PIPE = 2**20
_BRIEF_READS, _BRIEF_MILLISECONDS = 4, 20
_GRACE = 10.0
"""The time between SIGTERM and SIGKILL."""
_SPAWNING = threading.Lock()
"""A child keeps every open file until it runs its program, and an input that is open for writing
cannot be run. With this lock, no job starts while such a child exists."""


class Run:
    """Owns the attempt's process group, its timers and its output."""

    def __init__(
        self, job: Mapping[str, Any], slot: int, scratch: Scratch, failure_delay: float = 0.0
    ) -> None:
        """A failure is announced after `failure_delay`, in which its cause may become known."""
        self.key = {"id": job["id"], "attempt": job["attempt"]}
        self.slot = slot
        self.exit_code: int | None = None
        """Set once none of the attempt's processes runs any more."""
        self.timed_out = False
        self.stopping = False
        self.output = Output(partial(scratch.new_directory, "log"))
        self.result_fields: dict[str, Any] = {}
        """The fields of the attempt's result besides its exit code, such as `values`."""
        self.reported = 0
        """How many bytes of output the controller knows of."""
        self._job = job
        self._began_at = time.monotonic()
        self._scratch = scratch
        self._files: AttemptFiles | None = None
        self._failure_delay = failure_delay
        self._result_file: str | None = None
        self._has_ended = False
        self._is_read = threading.Event()
        self._group: int | None = None
        self._timers: list[threading.Timer] = []
        self._lock = threading.RLock()

    def start(
        self, variables: Mapping[str, str], result_file: str | None, ended: Callable[[], None]
    ) -> None:
        job, self._result_file = self._job, result_file
        own = {
            "EBBTIDE_JOB": str(job["id"]),
            "EBBTIDE_ATTEMPT": str(job["attempt"]),
            "EBBTIDE_PROJECT": job["project"],
            "EBBTIDE_TASK_DEFINITION": job["task_definition"],
            **({"EBBTIDE_RESULT": result_file} if result_file else {}),
        }
        variables = {**variables, **job["env"], **own}
        if job.get("files"):
            in_a_thread(partial(self._prepare, variables, ended))
        else:
            self._spawn(variables, None, ended)

    @property
    def obstacle(self) -> str | None:
        """Why the attempt's files cannot be moved at present."""
        return self._files.transfer.obstacle if self._files else None

    def stop(self) -> None:
        with self._lock:
            if not self.stopping:
                self.stopping = True
                if self._signal(signal.SIGTERM):
                    self._signal(signal.SIGCONT)
                    self._after(_GRACE, self.kill)

    def kill(self) -> None:
        with self._lock:
            self.stopping = True
            self._signal(signal.SIGKILL)
            self._group = None

    def _open_files(self, report: Callable[[], None]) -> "AttemptFiles":
        # Import this late, so that an evaluator whose jobs have no files starts sooner.
        from ebbtide.evaluator.attempt_files import AttemptFiles

        self._files = self._files or AttemptFiles(self._job, self.output, self._scratch, report)
        return self._files

    def _prepare(self, variables: Mapping[str, str], ended: Callable[[], None]) -> None:
        problem = (files := self._open_files(ended)).prepare()
        with self._lock:
            if not (problem or self.stopping):
                self._spawn({**variables, **files.place.variables}, files.place.directory, ended)
                return
        self.result_fields |= {"problem": problem or "it was stopped", "has_run": False}
        self._end(0, ended)

    def _spawn(
        self, variables: Mapping[str, str], directory: Path | None, ended: Callable[[], None]
    ) -> None:
        command, timeout = self._job["command"], self._job["timeout"]
        try:
            with _SPAWNING:
                process = subprocess.Popen(
                    command,
                    cwd=directory,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    process_group=0,
                )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            if directory and isinstance(error, FileNotFoundError):
                cause = f"{cause}; if it is a file of yours, send it as an input"
            self.output.write(f"cannot run {command[0]!r}: {cause}\n".encode(errors="replace"))
            self._end(127 if isinstance(error, FileNotFoundError) else 126, ended)
            return
        self._group = process.pid
        if timeout:
            self._after(timeout, self._time_out)
        in_a_thread(partial(self._follow, process, ended))

    def _end(self, code: int, ended: Callable[[], None]) -> None:
        if self._files:
            self._files.close()
        self.output.close()
        self.result_fields["seconds"] = time.monotonic() - self._began_at
        self.exit_code = code
        ended()

    def _time_out(self) -> None:
        with self._lock:
            self.timed_out = not self.stopping
            self.stop()

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(timer := threading.Timer(seconds, action))
        timer.daemon = True
        timer.start()

    def _signal(self, number: int) -> bool:
        """Signals the process group, and returns whether it still has a process."""
        with self._lock:
            try:
                if self._group is not None:
                    os.killpg(self._group, number)
            except OSError:
                self._group = None  # The group has ended, and its number may be reused.
            return self._group is not None

    def _follow(self, process: subprocess.Popen[bytes], ended: Callable[[], None]) -> None:
        assert process.stdout
        if not self._read_if_brief(process.stdout):
            in_a_thread(partial(self._read, process.stdout))
        code = process.wait()
        self.stop()  # Processes that the job left behind would go on using the slot's devices.
        while self._signal(0):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(-process.pid, os.WNOHANG)  # As process 1, we inherit the orphans.
            time.sleep(0.01)
        for timer in self._timers:
            timer.cancel()
        self._has_ended = True
        self._is_read.wait()
        self._take_result()
        # Store the files before the result is reported, so that the job's hold covers them.
        has_files = self._files or self.output.is_long
        if has_files and (problem := self._open_files(ended).store(has_failed=bool(code))):
            self.result_fields.setdefault("problem", problem)
        if code:
            time.sleep(self._failure_delay)
        self._end(code, ended)

    def _take_result(self) -> None:
        try:
            if self._result_file and (values := result.take(self._result_file)):
                self.result_fields["values"] = values
        except OSError as error:
            self.result_fields["problem"] = f"its result cannot be read: {error.strerror}"

    def _read_if_brief(self, pipe: IO[bytes]) -> bool:
        """Reads all of the output if it ends at once, which saves a short job a second thread."""
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        for _ in range(_BRIEF_READS):
            if not poll.poll(_BRIEF_MILLISECONDS):
                break
            if not (data := pipe.read(2**16)):
                pipe.close()
                self._is_read.set()
                return True
            self.output.write(data)
        return False

    def _read(self, pipe: IO[bytes]) -> None:
        """Reads the output without waiting for its end: a daemon may keep the pipe open."""
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        with pipe:
            while True:
                # One read that begins after the job's end takes all that the job left in the pipe.
                is_last = self._has_ended
                data = pipe.read(_LARGEST_PIPE) if poll.poll(1000) else None
                if data and not self._is_read.is_set():
                    self.output.write(data)
                if is_last or data == b"":
                    self._is_read.set()
                if data == b"":
                    return
