"""Guarding a SQLite file against the losses that SQLite itself passes over in silence.

SQLite takes an empty file for a new database, and a damaged or missing log for a shorter one.
So commits are counted twice: in the database's header, and afterwards in a file beside it.
"""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from sqlalchemy import Connection, Engine

from ebbtide.model.errors import describe
from ebbtide.store import migrate

_WRAP = 2**31
"""The commit count wraps here, because the header's field is a signed 32-bit integer."""
_NEARLY_FULL = 2**16


class FileFault(Exception):
    """The file cannot be trusted with a commit."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}; {advice}")
        self.cause = cause


class StoreFile:
    """Owns the commit count of a SQLite store, and remembers any damage found in its files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path.with_name(f"{path.name}-wal")
        self.index = path.with_name(f"{path.name}-shm")
        self.count = path.with_name(f"{path.name}-count")
        self._damage: str | None = None
        self._advice = (
            f"stop its workers, move {path.name}* away, and run 'ebbtide restore' or start anew"
        )
        self._inodes: dict[Path, int] = {}
        self._counter: int | None = None
        self._reader: sqlite3.Connection | None = None

    @property
    def is_blank(self) -> bool:
        return not (_size(self.path) or _size(self.log))

    @contextlib.contextmanager
    def inspected(self, *, is_shared: bool) -> Iterator[sqlite3.Connection | None]:
        """Checks the store, and yields a read-only connection. Yields None if there is no store."""
        # Read the count first, or a running controller's later commits would look lost.
        acknowledged = self._acknowledged()
        if not _size(self.path):
            # Do not open the empty file even to read it, or SQLite would delete the log.
            if acknowledged is not None or _size(self.log):
                fate = "empty" if self.path.exists() else "missing"
                raise FileFault(f"it is {fate}, though it has been in use", self._advice)
            yield None
            return
        is_at_rest = not is_shared and not _size(self.log)
        # A plain reader would leave a log and its index behind.
        with contextlib.closing(self._read("immutable=1" if is_at_rest else "mode=ro")) as db:
            db.execute("BEGIN")
            self._check(db, acknowledged)
            db.execute("COMMIT")
            yield db

    def prepare(self) -> None:
        """Checks or creates the file. Call this before the writer connects, which changes it."""
        with self.inspected(is_shared=False), contextlib.suppress(OSError):
            # Others may be able to read the directory. SQLite gives its log this file's mode too.
            self.path.touch(mode=0o600, exist_ok=False)

    def watch(self) -> None:
        """Starts guarding the files. Call this once the writer has connected."""
        self._inodes = {path: path.stat().st_ino for path in (self.path, self.log)}
        self._reader = self._read("mode=ro")
        self._note(_commits(self._reader))

    @contextlib.contextmanager
    def transaction(self, engine: Engine) -> Iterator[Connection]:
        if self._damage:
            raise FileFault(self._damage, self._advice)
        try:
            with engine.begin() as connection:
                db = cast(sqlite3.Connection, connection.connection.driver_connection)
                changes = db.total_changes
                yield connection
                commits = self._count(db) if db.total_changes != changes else None
        except Exception as error:
            if is_damage(error):
                self._damage = cause_of(error)
            raise
        if commits is not None:
            self._note(commits)

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        """Wraps the writer's close. After damage, the reader closes last, to preserve the log."""
        with contextlib.ExitStack() as stack:
            if self._counter is not None:
                stack.callback(os.close, self._counter)
                self._counter = None
            if self._reader:
                stack.callback(self._reader.close)
                if not self._damage:
                    self._reader.close()
            yield

    def explain(self, error: Exception) -> str:
        cause = cause_of(error)
        if is_damage(error):
            return f"{cause}; {self._advice}"
        with contextlib.suppress(OSError):
            # SQLite may report a full disk as "disk I/O error" or "unable to open".
            if _code(error) and shutil.disk_usage(self.path.parent).free < _NEARLY_FULL:
                return f"{cause}; free some space on the disk that has {self.path.parent}"
        return cause

    def _check(self, db: sqlite3.Connection, acknowledged: int | None) -> None:
        migrate.refuse_newer(version_in(db) or "")
        [verdict] = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise FileFault(f"it is damaged ({verdict.splitlines()[-1]})", self._advice)
        [page] = db.execute("PRAGMA page_size").fetchone()
        # SQLite pads a truncated page with zeros. That is harmless only if a log has the page.
        if _size(self.path) % page and not _size(self.log):
            raise FileFault("it is cut short", self._advice)
        if acknowledged is not None and 0 < (acknowledged - _commits(db)) % _WRAP < _WRAP // 2:
            raise FileFault(
                f"its latest commits are lost, as when {self.log.name} is missing or damaged",
                f"{self._advice}; or delete {self.count.name} to go on without them",
            )

    def _read(self, mode: str) -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?{mode}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    def _acknowledged(self) -> int | None:
        try:
            return int(self.count.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def _count(self, db: sqlite3.Connection) -> int:
        for path, inode in self._inodes.items():
            # SQLite would go on writing to a file that the next controller will not find.
            if _inode(path) != inode:
                raise FileFault(f"{path} has been removed or replaced", "restart the controller")
        commits = (_commits(db) + 1) % _WRAP
        db.execute(f"PRAGMA user_version = {commits}")
        return commits

    def _note(self, commits: int) -> None:
        """Records the commit count without a flush: a count that lags only detects fewer losses."""
        with contextlib.suppress(OSError):
            if self._counter is None:
                self._counter = os.open(self.count, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._counter, b"%10d\n" % commits, 0)


def version_in(db: sqlite3.Connection) -> str | None:
    """The store's format version, or None if the database is not a store."""
    named = "SELECT 1 FROM sqlite_master WHERE name = ?"
    if not db.execute(named, [migrate.VERSION_TABLE]).fetchone():
        return None
    row = db.execute(f"SELECT version_num FROM {migrate.VERSION_TABLE}").fetchone()
    return str(row[0]) if row else ""


def cause_of(error: Exception) -> str:
    # SQLAlchemy's own message repeats the statement.
    return describe(getattr(error, "orig", None) or error)


def is_damage(error: Exception) -> bool:
    return _code(error).startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT"))


def _code(error: Exception) -> str:
    return getattr(getattr(error, "orig", error), "sqlite_errorname", "")


def _commits(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchall()[0][0])


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None
