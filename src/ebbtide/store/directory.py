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

from ebbtide import _transport
from ebbtide._transport import Endpoint
from ebbtide.model.errors import EbbtideError


class StateDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.database = self.path / "state.db"
        self.endpoint_file = self.path / _transport.ENDPOINT_FILE

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process dies, however it dies."""
        with self._reporting():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / "lock").open("a+")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise EbbtideError(
                    f"another controller (pid {lock.read(20).strip() or 'unknown'}) is using the "
                    f"state directory {self.path}; stop it, or choose another with --state"
                ) from None
            with self._reporting():
                os.ftruncate(lock.fileno(), 0)
                os.write(lock.fileno(), b"%d\n" % os.getpid())
            yield

    def identity(self) -> str:
        """Names the lock itself, so whoever has it knows that any namesake has died.

        A name that was kept in a file would be copied with the directory.
        """
        with self._reporting():
            lock = (self.path / "lock").stat()
        boot = _transport.read_text(Path("/proc/sys/kernel/random/boot_id"))
        facts = socket.gethostname(), boot, lock.st_dev, lock.st_ino
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def token(self, shared: str | None = None) -> str:
        """The stored token, which is made on first use. Another controller's replaces it."""
        stored = _transport.read_text(self.path / _transport.TOKEN_FILE)
        token = shared or stored or secrets.token_urlsafe(32)
        self.write(_transport.TOKEN_FILE, token.encode())
        return token

    def last_endpoint(self) -> Endpoint | None:
        return _transport.read_endpoint(self.endpoint_file)

    def publish(self, endpoint: Endpoint) -> None:
        self.write(self.endpoint_file.name, json.dumps(endpoint._asdict()).encode())

    @contextlib.contextmanager
    def signposted(self, usual: Path) -> Iterator[None]:
        """Lets commands that look in the usual directory find this one."""
        sign = usual / _transport.ELSEWHERE_FILE
        if usual.resolve() == self.path.resolve():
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
        """For this user alone, and whole or not at all."""
        draft = self.path / f"{name}.new"
        with self._reporting():
            draft.unlink(missing_ok=True)
            draft.touch(mode=0o600, exist_ok=False)
            draft.write_bytes(content)
            return draft.replace(self.path / name)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror
            raise EbbtideError(f"cannot use the state directory {self.path}: {cause}") from None


def is_in_use(directory: Path) -> bool:
    try:
        with (directory / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
