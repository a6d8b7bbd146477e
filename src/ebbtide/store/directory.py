"""The state directory: one controller's lock, token and address."""

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path

from ebbtide.client import _state, _transport
from ebbtide.client._transport import Endpoint
from ebbtide.model.errors import EbbtideError

DATABASE_FILE = "state.db"
LOCK_FILE = "lock"
LOGS = "logs"
PROXIES = "proxies"


class StateDirectory:
    """Owns the small files beside the store, and the public copies of them in the `pointer`."""

    def __init__(self, path: Path, pointer: Path | None = None) -> None:
        self.path = path.absolute()
        self.pointer = pointer
        self.database = self.path / DATABASE_FILE
        self.endpoint_file = self.path / _transport.ENDPOINT_FILE

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the directory's lock, which the system releases however the process ends."""
        with self.reporting():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / LOCK_FILE).open("a+")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise EbbtideError(
                    f"another controller (pid {lock.read(20).strip() or 'unknown'}) is using the "
                    f"state directory {self.path}; stop it, or choose another with --state, "
                    "outside the file's directory"
                ) from None
            with self.reporting():
                os.ftruncate(lock.fileno(), 0)
                os.write(lock.fileno(), b"%d\n" % os.getpid())
                directory = os.open(self.path, os.O_RDONLY)
            try:
                # systemd deletes old files in /var/tmp, but not in a directory that is locked.
                with contextlib.suppress(OSError):
                    fcntl.flock(directory, fcntl.LOCK_SH | fcntl.LOCK_NB)
                yield
            finally:
                os.close(directory)

    def identity(self) -> str:
        """An id derived from the lock file, so any earlier controller with this id has exited.

        An id stored in a file would be copied with the directory.
        """
        with self.reporting():
            lock = ((self.pointer or self.path) / LOCK_FILE).stat()
        boot = _transport.read_text(Path("/proc/sys/kernel/random/boot_id"))
        facts = socket.gethostname(), boot, lock.st_dev, lock.st_ino
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def token(self, shared: str | None = None) -> str:
        """Returns the token, creating it on first use. A `shared` token replaces the stored one."""
        stored = _transport.read_text(self.path / _transport.TOKEN_FILE)
        token = shared or stored or secrets.token_urlsafe(32)
        self.write(_transport.TOKEN_FILE, token.encode())
        return token

    def last_endpoint(self) -> Endpoint | None:
        return _transport.read_endpoint(self.endpoint_file)

    def publish(self, endpoint: Endpoint) -> None:
        self.write_public(self.endpoint_file.name, json.dumps(endpoint._asdict()).encode())

    def write_public(self, name: str, content: bytes) -> Path:
        """Writes a file, and a copy in the pointer for workers started before the state moved."""
        # Write the original first, since a reader of the copy goes on to read it.
        path = self.write(name, content)
        if self.pointer:
            with contextlib.suppress(EbbtideError):  # The folder may have been renamed or cleaned.
                StateDirectory(self.pointer).write(name, content)
        return path

    @contextlib.contextmanager
    def signposted(self, usual: Path) -> Iterator[None]:
        """Lets commands that look in the usual directory find this one."""
        sign = usual / _state.ELSEWHERE_FILE
        if usual.resolve() == (self.pointer or self.path).resolve():
            sign.unlink(missing_ok=True)
        elif not is_in_use(usual):
            with contextlib.suppress(OSError):  # The current directory may be read-only.
                usual.mkdir(mode=0o700, exist_ok=True)
                sign.write_text(str(self.path))
        try:
            yield
        finally:
            if _transport.read_text(sign) == str(self.path):
                with contextlib.suppress(OSError):
                    sign.unlink()
                    usual.rmdir()

    def write(self, name: str, content: bytes) -> Path:
        """Writes a file atomically, readable only by this user."""
        draft = self.path / f"{name}.new"
        with self.reporting():
            draft.unlink(missing_ok=True)
            draft.touch(mode=0o600, exist_ok=False)
            draft.write_bytes(content)
            flush(draft)
            return draft.replace(self.path / name)

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror
            raise EbbtideError(f"cannot use the state directory {self.path}: {cause}") from None


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_in_use(directory: Path) -> bool:
    try:
        with (directory / LOCK_FILE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
