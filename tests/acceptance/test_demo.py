"""The demo on a terminal. Its single round is in test_examples.py."""

import contextlib
import os
import pty
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ebbtide import Client
from tests.support.project import EBBTIDE
from tests.support.waiting import until

_WITHOUT_EXTRAS = """
import sys
extras = "aiormq botocore confluent_kafka cryptography dask distributed grpc psycopg redis"
sys.modules.update(dict.fromkeys(extras.split()))
"""


def test_without_extras_it_shows_four_kinds_and_ends_cleanly_on_ctrl_c(project):
    project.write(_WITHOUT_EXTRAS, "sitecustomize.py")
    (temporary := project.directory / "tmp").mkdir()
    project.environment |= {"PYTHONPATH": str(project.directory), "TMPDIR": str(temporary)}
    project.environment |= {"TERM": "xterm", "COLUMNS": "300"}
    terminal, theirs = pty.openpty()
    demo = project.spawn(EBBTIDE, "demo", stdout=theirs, stderr=theirs, start_new_session=True)
    os.close(theirs)
    shown = bytearray()

    def watch():
        with contextlib.suppress(OSError), os.fdopen(terminal, "rb", buffering=0) as screen:
            while chunk := screen.read(2**16):
                shown.extend(chunk)

    with ThreadPoolExecutor() as threads:
        threads.submit(watch)
        try:
            state = until(lambda: re.search(rb"ebbtide page --state (\S+)\s", bytes(shown)))[1]
            client, seen = Client(state=Path(state.decode())), set()

            def kinds_at_work():
                seen.update(p["kind"] for p in client.pools() for w in p["workers"] if w["holds"])
                return len(seen) == 4

            until(kinds_at_work)
            os.killpg(demo.pid, signal.SIGINT)
            assert demo.wait(timeout=60) == 0
        finally:
            left = project.descendants()
            project.close()

    text = shown.decode()
    assert seen == {"workers", "service", "jobs", "shards"}
    assert "/#code=" in text and "until Ctrl-C" in text and "with the extra 'dask'" in text
    assert ", 0 lost" in text
    assert not re.search("Traceback|error: |signal 9", text), text
    assert left == [] and list(temporary.iterdir()) == []
