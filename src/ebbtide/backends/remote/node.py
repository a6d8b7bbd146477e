"""What a launcher arranges on its node: a port, a certificate, devices, variables, a watchdog."""

import contextlib
import fcntl
import os
import pwd
import random
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ebbtide.backends.processes import system
from ebbtide.backends.processes.network import PORTS, can_bind
from ebbtide.backends.remote.ticket import Ticket
from ebbtide.model.errors import EbbtideError
from ebbtide.probes import discovery
from ebbtide.support.text import plural


@contextlib.contextmanager
def reserved_port(host: str, preferred: int | None) -> Iterator[int]:
    """A free port, which no other launcher on the node takes while the worker has yet to bind."""
    for port in filter(None, (preferred, *random.sample(PORTS, 1000))):
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0ebbtide-port-{port}")  # An abstract name ends with its process.
            except OSError:
                continue
            if can_bind(host, port, reuse=port == preferred):
                yield port
                return
    raise EbbtideError(f"no port between {PORTS[0]} and {PORTS[-1]} is free")


@contextlib.contextmanager
def certificate_file(certificate: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ebbtide-") as directory:
        (path := Path(directory, "controller.pem")).write_text(certificate)
        lock = os.open(directory, os.O_RDONLY)
        try:
            # systemd deletes old files in /tmp, but not in a directory that is locked.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            yield path
        finally:
            os.close(lock)


def is_own_file(path: str) -> bool:
    try:
        return os.lstat(path).st_uid == os.getuid()
    except OSError:
        return False


def base_variables() -> dict[str, str]:
    """What the scheduler has set, and what ordinary programs expect beside that."""
    variables = {"PYTHONUNBUFFERED": "1"}
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        variables |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
    variables |= os.environ
    programs = str(Path(sys.executable).parent)
    variables["PATH"] = os.pathsep.join([programs, variables.get("PATH", os.defpath)])
    return variables


async def devices(ticket: Ticket, variables: Mapping[str, str]) -> dict[str, list[str]]:
    """The addresses of the worker's devices. The GPUs that the scheduler assigned come first."""
    found = {}
    for name, amount in (ticket.devices or {}).items():
        if name == "gpu" and (assigned := variables.get("CUDA_VISIBLE_DEVICES")):
            found[name] = assigned.split(",")
        elif script := ticket.discovery_scripts.get(name):
            command = script if isinstance(script, str) else tuple(script)
            directory = Path(ticket.workdir or "")
            found[name] = (await discovery.addresses(name, command, directory, variables))[:amount]
        elif name == "gpu":
            found[name] = [str(index) for index in range(amount)]
        if name in found and len(found[name]) < amount:
            wanted = plural(amount, f"{name} device")
            raise EbbtideError(f"a worker needs {wanted}, and it was given {len(found[name])}")
    return found


@contextlib.contextmanager
def watchdog() -> Iterator[Callable[[int], object]]:
    """Kills the session that it is told of, if this process dies. Enter it before any thread.

    A scheduler may kill only the launcher's process group, and the worker is not in that.
    """
    theirs, ours = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            os.close(ours)
            for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)
            with os.fdopen(theirs) as pipe:
                session = int(pipe.read() or 0)
            if session:
                system.send(system.with_descendants(system.members(session)), signal.SIGKILL)
        finally:
            os._exit(0)
    os.close(theirs)
    yield lambda session: os.write(ours, b"%d" % session)
    # This is skipped after an error, so that the watchdog then ends the worker.
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
