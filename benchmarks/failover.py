"""How long a follower takes to lead: python benchmarks/failover.py POSTGRESQL_URL [POOLS]

The pools are left to KEDA, so that it needs no cluster. Give it a schema of its own.
"""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness import free_port, listens, until, verdict

from ebbtide import Client, EbbtideError

ROUNDS = 7
TOKEN = os.urandom(16).hex()
FAULTS = {
    "clean stop": (signal.SIGTERM, 1),
    "kill -9": (signal.SIGKILL, 10),
    "SIGSTOP": (signal.SIGSTOP, 10),
}


class Member(NamedTuple):
    process: subprocess.Popen[bytes]
    client: Client


def start(home: Path, stack: contextlib.ExitStack) -> Member:
    port = free_port()
    command = [sys.executable, "-m", "ebbtide", "up", "--state", f"state-{port}"]
    command += ["--listen", str(port), "--keda-listen", "0"]
    environment = {**os.environ, "EBBTIDE_TOKEN": TOKEN}
    process = subprocess.Popen(command, cwd=home, env=environment, stdout=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    until(lambda: process.poll() is not None or listens(port))
    client = Client(f"http://127.0.0.1:{port}", TOKEN)
    client.status()
    return Member(process, client)


def leads(member: Member) -> bool:
    with contextlib.suppress(EbbtideError):
        member.client.event("load", 1)
        return bool(member.client.status()["leader"]["name"].endswith(f":{member.process.pid}"))
    return False


def takeover(leader: Member, follower: Member, fault: signal.Signals) -> float:
    """From the signal until the follower, as the leader, has stored an event and said so."""
    until(lambda: leader.client.status()["leader"]["followers"], 0.2)
    time.sleep(1 + random.random())  # At any point between two renewals.
    began = time.monotonic()
    leader.process.send_signal(fault)
    until(lambda: leads(follower))
    return time.monotonic() - began


def main(url: str, count: str = "10") -> None:
    pool = {"backend": "keda", "keda": {"apply": False}, "max_replicas": 3}
    pool["rules"] = [{"type": "event", "name": "load", "target": 1}]
    file = {"store": url, "pools": {f"p{n}": pool for n in range(int(count))}}
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        (Path(directory) / "ebbtide.yaml").write_text(json.dumps(file))
        leader = start(Path(directory), stack)
        for name, (fault, target) in FAULTS.items():
            times = []
            for _ in range(ROUNDS):
                follower = start(Path(directory), stack)
                times.append(takeover(leader, follower, fault))
                leader.process.kill()
                leader = follower
            print(
                f"{name}: median {statistics.median(times):.2f} s, longest {max(times):.2f} s; "
                f"target {target} s {verdict(max(times) <= target)}",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
