"""One attempt at a job: a process group, and what it writes."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from typing import IO, Any

MAX_OUTPUT = 256 * 1024
_GRACE = 10.0
"""The time between SIGTERM and SIGKILL."""


class Run:
    def __init__(self, job: Mapping[str, Any], slot: int) -> None:
        self.key = {"id": job["id"], "attempt": job["attempt"]}
        self.slot = slot
        self.exit_code: int | None = None
        """Set once nothing of it runs any more."""
        self.timed_out = False
        self.stopping = False
        self.written = 0
        self.reported = 0
        """How much of what it has written the controller knows of."""
        self._job = job
        self._output = bytearray()
        self._group: int | None = None
        self._timers: list[threading.Timer] = []
        self._lock = threading.RLock()

    def start(self, variables: Mapping[str, str], ended: Callable[[], None]) -> None:
        job = self._job
        own = {
            "EBBTIDE_JOB": str(job["id"]),
            "EBBTIDE_ATTEMPT": str(job["attempt"]),
            "EBBTIDE_PROJECT": job["project"],
            "EBBTIDE_TASK_DEFINITION": job["task_definition"],
        }
        try:
            process = subprocess.Popen(
                job["command"],
                env={**variables, **job["env"], **own},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                process_group=0,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            self._write(f"cannot run {job['command'][0]!r}: {cause}\n".encode(errors="replace"))
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            ended()
            return
        self._group = process.pid
        if job["timeout"]:
            self._after(job["timeout"], self._time_out)
        threading.Thread(target=self._follow, args=(process, ended), daemon=True).start()

    def output(self) -> str:
        text = self._output[-MAX_OUTPUT:].decode(errors="replace")
        left_out = self.written - MAX_OUTPUT
        return f"[the first {left_out} bytes are left out]\n{text}" if left_out > 0 else text

    def stop(self) -> None:
        with self._lock:
            if not self.stopping:
                self.stopping = True
                if self._signal(signal.SIGTERM):
                    self._signal(signal.SIGCONT)
                    self._after(_GRACE, self.kill)

    def kill(self) -> None:
        with self._lock:
            self._signal(signal.SIGKILL)
            self._group = None

    def _time_out(self) -> None:
        with self._lock:
            self.timed_out = not self.stopping
            self.stop()

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append(timer := threading.Timer(seconds, action))
        timer.daemon = True
        timer.start()

    def _signal(self, number: int) -> bool:
        """Whether the group still has a process."""
        with self._lock:
            try:
                if self._group is not None:
                    os.killpg(self._group, number)
            except OSError:
                self._group = None  # Its number may pass to another.
            return self._group is not None

    def _follow(self, process: subprocess.Popen[bytes], ended: Callable[[], None]) -> None:
        reader = threading.Thread(target=self._read, args=[process.stdout], daemon=True)
        reader.start()
        code = process.wait()
        self.stop()  # What it left behind would go on using the slot's devices.
        while self._signal(0):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(-process.pid, os.WNOHANG)  # As process 1, we inherit the orphans.
            time.sleep(0.01)
        for timer in self._timers:
            timer.cancel()
        reader.join(1)  # A daemon that left the group may keep the pipe open.
        self.exit_code = code
        ended()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := pipe.read(65536):
                self._write(data)

    def _write(self, data: bytes) -> None:
        self._output += data
        self.written += len(data)
        if len(self._output) > 2 * MAX_OUTPUT:
            del self._output[:-MAX_OUTPUT]
