"""Telling a person's second Ctrl-C from a signal that a program relays or repeats.

Only `sigwaitinfo` says who sent a signal, and it needs the signal blocked in every thread. Workers
would inherit that. So this file also runs as a small process in our process group, where the
terminal's signals reach it too. It needs only the standard library.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

_DOUBLE_PRESS = 0.5
"""A Ctrl-C that follows the stop request within this many seconds is a slip of the finger."""


def on_next_press(action: Callable[[], object], hint: str, say: Callable[[str], object]) -> None:
    """Calls `action`, from another thread, when Ctrl-C is next pressed on this process's terminal.

    `say` gets the `hint` once a press would count. Without a terminal, neither is ever called.
    """
    import subprocess

    def watch() -> None:
        # The listener inherits this thread's mask, so a relayed signal cannot end it as it starts.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        command, pipe = [sys.executable, "-I", "-S", __file__], subprocess.PIPE
        with (
            contextlib.suppress(OSError),
            open("/dev/tty", "wb", buffering=0) as terminal,  # noqa: PTH123 (pathlib is slow to load)
            subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as listener,
        ):
            assert listener.stdout
            if listener.stdout.readline():
                say(hint)
                # The person does not see a log that is redirected.
                if not os.isatty(1) and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                    terminal.write(f"\n{hint}\n".encode())
            if listener.stdout.readline():
                action()

    threading.Thread(target=watch, name="ctrl-c", daemon=True).start()


def _listen() -> None:
    """Prints one line when it is ready, and another when Ctrl-C is pressed."""

    def end_with_the_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    time.sleep(_DOUBLE_PRESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # This discards a SIGINT that is pending.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.write(1, b"ready\n")
    if sys.platform == "darwin":
        signal.sigwait({signal.SIGINT})  # macOS does not name the sender.
    else:
        # The code is positive for the kernel, which sends the terminal's signals.
        while signal.sigwaitinfo({signal.SIGINT}).si_code <= 0:
            pass
    os.write(1, b"pressed\n")


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        _listen()
