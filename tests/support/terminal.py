"""A command on a terminal of its own, as a person would run it."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import termios

from tests.support.waiting import until


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # A test run that was started in the background ignores these.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    """Owns the terminal's other end, and what the command has shown on it so far."""

    def __init__(self, project, *command):
        self._keyboard, theirs = pty.openpty()
        self._shown = bytearray()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        self.process = project.spawn(
            *command, **streams, start_new_session=True, preexec_fn=_take_the_terminal
        )
        os.close(theirs)

    @property
    def screen(self):
        with contextlib.suppress(OSError):
            while self._keyboard and select.select([self._keyboard], [], [], 0)[0]:
                self._shown.extend(os.read(self._keyboard, 2**16))
        return self._shown.decode(errors="replace")

    def shows(self, text):
        until(lambda: text in self.screen)

    def press_ctrl_c(self):
        os.write(self._keyboard, b"\x03")

    def close(self):
        if self._keyboard:
            os.close(self._keyboard)
            self._keyboard = None
