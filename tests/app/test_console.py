import logging
import threading

from ebbtide.cli import _console
from ebbtide.support.secrets import Redactor
from tests.support.waiting import until


def test_lines_that_nobody_reads_are_counted(monkeypatch):
    monkeypatch.setattr(_console, "_MAX_WAITING_LINES", 3)
    console = _console.Console(Redactor(), as_json=False, live=False)
    lines, reader = [], threading.Event()
    monkeypatch.setattr(console, "_print", lambda line: (lines.append(line), reader.wait()))
    log = logging.getLogger("ebbtide")
    with console.attached(log.level):
        log.warning("the first")
        until(lambda: lines)
        for number in range(10):
            log.warning("line %d", number)
        reader.set()
        until(lambda: "skipped 7 lines" in lines[-1])
    assert len(lines) == 5
