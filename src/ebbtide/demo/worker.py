"""The demo's workers, which need only the standard library."""

import contextlib
import os
import sys
import time
from pathlib import Path

from ebbtide.worker import Draining, assignments, hold

_REQUEST_SECONDS = 0.25


def queue() -> None:
    """Takes tasks without handling SIGTERM, so only its holds keep it from losing one."""
    while True:
        if not (waiting := sorted(Path("waiting").iterdir())):
            time.sleep(0.05)
            continue
        # The hold comes before the task is taken. Another worker may be quicker to take it.
        with hold(waiting[0].name), contextlib.suppress(FileNotFoundError):
            task = waiting[0].rename(Path("running", waiting[0].name))
            time.sleep(float(task.read_text()))
            task.rename(Path("done", task.name))
            print("finished", task.name)


def service() -> None:
    from http.server import BaseHTTPRequestHandler
    from socketserver import ThreadingTCPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            time.sleep(_REQUEST_SECONDS)
            self.send_response(204)
            self.end_headers()

    # HTTPServer is avoided because it looks up the machine's name, which may take seconds.
    ThreadingTCPServer.allow_reuse_address = True
    ThreadingTCPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()


def shards() -> None:
    for assignment in assignments():
        parts = (f"{tenant} {sorted(share.vreplicas)}" for tenant, share in assignment.items())
        print("reading", ", ".join(parts) or "nothing")


if __name__ == "__main__":
    with contextlib.suppress(Draining):
        {"queue": queue, "service": service, "shards": shards}[sys.argv[1]]()
