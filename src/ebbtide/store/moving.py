"""Moving a state directory, perhaps to another file system, so that a crash loses nothing.

`copy` makes the new directory appear whole in one rename. Only then does `clear` empty the old
one, and it can be repeated. The caller has the old directory's lock throughout.
"""

import filecmp
import logging
import os
import shutil
from pathlib import Path

from ebbtide.client import _state, _transport
from ebbtide.model.errors import EbbtideError
from ebbtide.store.directory import DATABASE_FILE, LOCK_FILE, LOGS, PROXIES, flush

log = logging.getLogger(__name__)

_POINTERS_OWN = (
    *(LOCK_FILE, _transport.ENDPOINT_FILE, ".gitignore"),
    *(_state.LOCATION_FILE, _state.ELSEWHERE_FILE, _state.FOLDER_FILE),
)
_STORE_FILES = (DATABASE_FILE, f"{DATABASE_FILE}-wal")


def contents(directory: Path) -> list[Path]:
    """What a directory has besides the harmless files of a pointer."""
    harmless = set(_POINTERS_OWN)
    # The first release copied the certificate's file whole, with the key if that was in it.
    if "PRIVATE KEY" not in (_transport.read_text(directory / _transport.CERTIFICATE_FILE) or ""):
        harmless.add(_transport.CERTIFICATE_FILE)
    found = sorted(directory.iterdir()) if directory.is_dir() else []
    return [each for each in found if each.name.removesuffix(".new") not in harmless]


def copy(old: Path, new: Path, record: bytes) -> None:
    """Copies all but the logs, which workers are still writing to. `clear` moves those."""
    draft = new.with_name(f".{new.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    sources = [each for each in contents(old) if each.name not in (LOGS, PROXIES)]
    # Running workers use the port in this file. A copied pointer has another controller's port.
    if (endpoint := old / _transport.ENDPOINT_FILE).exists() and not _state.is_pointer(old):
        sources.append(endpoint)
    try:
        for source in sources:
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, draft / source.name)
        (draft / _state.FOLDER_FILE).write_bytes(record)
        for each in (*draft.rglob("*"), draft):
            flush(each)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        cause = error.strerror or error
        raise EbbtideError(f"cannot move the state in {old} to {new}: {cause}") from None
    draft.rename(new)
    flush(new.parent)


def clear(old: Path, new: Path) -> None:
    """Removes what has been copied. A store that differs from its copy is never removed."""
    left = contents(old)
    for each in left:
        if each.name in _STORE_FILES and not _is_copied(each, new):
            raise EbbtideError(
                f"{old} and {new} have different stores, as when an older Ebbtide has run here "
                f"again; move {DATABASE_FILE}* out of {old}, or from there over those in {new}"
            )
    for each in left:
        if each.name == LOGS:
            _move_logs(each, new / LOGS)
        # Sockets cannot be copied. The proxies exit once their sockets are gone.
        elif each.name == PROXIES:
            shutil.rmtree(each)
        elif not os.path.lexists(new / each.name) and not each.name.startswith(DATABASE_FILE + "-"):
            shutil.move(each, new / each.name)
        elif each.is_dir() and not each.is_symlink():
            shutil.rmtree(each)
        else:
            each.unlink()
    if old.name != _state.POINTER:
        shutil.rmtree(old)
    if left:
        log.info("moved the state out of %s, to %s", old, new)


def _is_copied(file: Path, directory: Path) -> bool:
    twin = directory / file.name
    return twin.exists() and filecmp.cmp(file, twin, shallow=False)


def _move_logs(old: Path, new: Path) -> None:
    """Moves the logs. Across file systems, the fleet copies what a worker writes afterwards."""
    if old.is_symlink():
        if not os.path.lexists(new):
            new.symlink_to(old.resolve())
        old.unlink()
        return
    for file in [each for each in old.rglob("*") if not each.is_dir()]:
        target = new / file.relative_to(old)
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.move(file, target)
    shutil.rmtree(old)
