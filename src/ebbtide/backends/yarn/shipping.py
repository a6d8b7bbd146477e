"""The files that a worker's container gets: the pool's, and Ebbtide itself."""

import asyncio
import hashlib
import importlib
import os
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ebbtide.backends.yarn.settings import Yarn, archive_name
from ebbtide.model.errors import EbbtideError

_FRESH_SECONDS = 1.0
_OWN = {"ebbtide": ".ebbtide/worker/ebbtide", "psutil": ".ebbtide/launcher/psutil"}
_LEFT_OUT = ("__pycache__", ".git")


class Parcel(NamedTuple):
    name: str
    """The file's path in the container's directory."""
    digest: str
    packing: str
    """`tar` or `zip`, or empty for a file that stays as it is."""
    path: Path


class _Packed(NamedTuple):
    state: object
    digest: str
    path: Path


class _Look(NamedTuple):
    wanted: object
    parcels: list[Parcel]
    until: float


class Shipping:
    """Owns the archives that it has made of directories, and each file's last digest."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._packed: dict[Path, _Packed] = {}
        self._own: list[Parcel] = []
        self._last: _Look | None = None
        self._lock = asyncio.Lock()

    async def parcels(self, settings: Yarn) -> list[Parcel]:
        """What a worker that starts now should get. Raises `EbbtideError` for a missing file."""
        wanted = settings.archives, settings.files
        if self._own and wanted == ((), ()):
            return self._own
        async with self._lock:
            # Read the disk only once for all the workers of one scale-out.
            last = self._last
            if last is None or last.wanted != wanted or time.monotonic() > last.until:
                try:
                    parcels = await asyncio.to_thread(lambda: list(self._parcels(settings)))
                except OSError as error:
                    raise EbbtideError(f"cannot ship {error.filename}: {error.strerror}") from None
                last = self._last = _Look(wanted, parcels, time.monotonic() + _FRESH_SECONDS)
            return last.parcels

    def _parcels(self, settings: Yarn) -> Iterator[Parcel]:
        # Pack these once. After an upgrade on disk, workers must still match this controller.
        self._own = self._own or [
            self._parcel(Path(importlib.import_module(package).__path__[0]), name, "tar")
            for package, name in _OWN.items()
        ]
        yield from self._own
        for path in settings.archives:
            yield self._parcel(path, archive_name(path), "zip" if path.suffix == ".zip" else "tar")
        for path in settings.files:
            yield self._parcel(path, path.name, "tar" if path.is_dir() else "")

    def _parcel(self, source: Path, name: str, packing: str) -> Parcel:
        members = _members(source) if source.is_dir() else [source]
        state = [(each, each.lstat().st_ctime_ns, _stamp(each)) for each in members]
        packed = self._packed.get(source)
        if packed is None or packed.state != state:
            path = self._pack(source, members) if source.is_dir() else source
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            packed = self._packed[source] = _Packed(state, digest, path)
        return Parcel(name, packed.digest, packing, packed.path)

    def _pack(self, directory: Path, members: list[Path]) -> Path:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        target = self._directory / hashlib.sha256(bytes(directory)).hexdigest()
        target.unlink(missing_ok=True)  # An upload may still be reading the old one.
        with tarfile.open(target, "w") as archive:
            for member in members:
                archive.add(member, member.relative_to(directory), recursive=False)
        return target


def _members(directory: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    members: list[Path] = []
    for parent, directories, files in os.walk(directory, onerror=fail):
        directories[:] = (name for name in directories if name not in _LEFT_OUT)
        members += (Path(parent, name) for name in (*directories, *files))
    return sorted(members)


def _stamp(path: Path) -> int | None:
    """When a link's target last changed. A link inside a directory may lead nowhere."""
    return path.stat().st_ctime_ns if path.exists() else None
