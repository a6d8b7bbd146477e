"""Choosing a controller's state directory, out of the reach of its workers' directory."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from ebbtide.client import _state
from ebbtide.client._state import POINTER, Folder
from ebbtide.model.errors import EbbtideError
from ebbtide.store import moving
from ebbtide.store.directory import StateDirectory
from ebbtide.store.file import StoreFile

log = logging.getLogger(__name__)

_IGNORE_FILE = ".gitignore"
_OWN_FILES = "/.gitignore\n/certificate.pem\n/endpoint.json\n/lock\n/logs/\n/state.db*\n/token*\n"
"""The files for git to ignore. A directory that the user chose may also have files to track."""


@contextlib.contextmanager
def occupied(
    named: Path | None, workers: Path, *, has_local_workers: bool = True, may_move: bool = True
) -> Iterator[StateDirectory]:
    """The state directory, locked. `workers` is the file's directory, where local workers run.

    A directory that the user named, mounted or linked is used as it is, since it may be the only
    disk that lasts. Otherwise `.ebbtide` becomes a pointer, and any state in it moves out.
    """
    workers = workers.resolve()
    state = given = StateDirectory(named or _usual_pointer(workers))
    with contextlib.ExitStack() as locks:
        with given.reporting():
            if _is_for_a_pointer(given.path, named, workers):
                may_stay = bool(named) or not has_local_workers
                state = _settle(given, workers, locks, may_move=may_move, may_stay=may_stay)
            else:
                locks.enter_context(given.locked())
            if state is given and _is_in_the_project(state.path, workers):
                if not (state.path / _IGNORE_FILE).exists():
                    state.write(_IGNORE_FILE, _OWN_FILES.encode())
                if has_local_workers and any(
                    _lies_in(p, workers) for p in (state.path, state.path.parent)
                ):
                    log.warning(
                        "the state directory %s has secrets, and lies in %s, where workers run "
                        "and may serve it; choose one outside with --state",
                        state.path,
                        workers,
                    )
        yield state


def _settle(
    given: StateDirectory,
    workers: Path,
    locks: contextlib.ExitStack,
    *,
    may_move: bool,
    may_stay: bool,
) -> StateDirectory:
    """Finds, makes or moves the state that `given` is to point to. Returns `given` if it stays."""
    folder, pointer = given.path.parent.resolve(), None
    # A read-only folder gets no pointer, and its state is found without one.
    if given.path.exists() or not folder.exists() or os.access(folder, os.W_OK):
        # Any release's controller holds this lock while it keeps its state here.
        locks.enter_context(given.locked())
        pointer = given.path

    if old := _state.state_of(folder):
        locks.enter_context(StateDirectory(old).locked())
        should_move = may_move and _lies_in(old, workers)
    else:
        _refuse_if_lost(given.path)
        should_move = may_move or not moving.contents(given.path)
    path = old
    if should_move and (home := _choose_home(workers, old or pointer, may_stay=may_stay)):
        path = _unused_name(home, folder)
        if _ends_with_the_container(home, folder) and not StoreFile(given.database).is_blank:
            raise EbbtideError(
                f"the state must move out of {given.path}, but {home} is deleted with this "
                "container; set XDG_STATE_HOME to a volume, or to a folder whose loss you accept"
            )
        moving.copy(old or given.path, path, _record(folder))
        locks.enter_context(StateDirectory(path).locked())
    if path is None:
        (given.path / _state.LOCATION_FILE).unlink(missing_ok=True)
        return given

    state = StateDirectory(path, pointer)
    state.write(_state.FOLDER_FILE, _record(folder))
    if pointer:
        given.write(_IGNORE_FILE, b"*\n")
        given.write(_state.LOCATION_FILE, bytes(path) + b"\n")
        given.write(_state.FOLDER_FILE, _record(folder))
        moving.clear(pointer, path)
    if old and old != path:
        moving.clear(old, path)
    if _ends_with_the_container(path, folder):
        log.warning("%s is deleted with this container; set XDG_STATE_HOME to a volume", path)
    return state


def _usual_pointer(workers: Path) -> Path:
    """The pointer in the current directory, or the project's if only the project has state."""

    def has_state(folder: Path) -> bool:
        return bool(_state.state_of(folder) or moving.contents(folder / POINTER))

    here = Path.cwd()
    is_subfolder = here.is_relative_to(workers) and not has_state(here) and has_state(workers)
    return (workers if is_subfolder else here) / POINTER


def _is_for_a_pointer(path: Path, named: Path | None, workers: Path) -> bool:
    if path.name != POINTER or path.is_symlink() or str(path.resolve()) in _mounts():
        return False
    return named is None or _lies_in(path, workers) or bool(_state.state_of(path.parent))


def _refuse_if_lost(pointer: Path) -> None:
    """Raises if the state is missing. Starting empty would orphan workers and hide the loss."""
    state, recorded = _state.pointed_to(pointer.parent), Folder.recorded_in(pointer)
    is_original = recorded and recorded.is_same(Folder.at(pointer.parent))
    if state and is_original and not Folder.recorded_in(state) and not moving.contents(pointer):
        raise EbbtideError(
            f"this folder's state was in {state}, which is gone or cannot be read; "
            f"put it back, or delete {pointer} to start with nothing"
        )


def _choose_home(workers: Path, present: Path | None, *, may_stay: bool) -> Path | None:
    """The directory to move the state under, or None if it should stay at `present`."""
    *own, shared = _state.homes()
    # The system may clean the shared directory, so prefer a safe one beside the project.
    is_safe = present is not None and not _lies_in(present, workers)
    for home in own if is_safe else (*own, shared):
        if not _lies_in(home, workers) and _is_usable(home):
            return home
    if not is_safe and not (may_stay and present):
        raise EbbtideError(
            f"there is no place for the state outside {workers}, where workers run and may serve "
            "it; put the file in a folder of its own, or choose a directory with --state"
        )
    return None


def _is_usable(home: Path) -> bool:
    with contextlib.suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _state.is_ours(home) and home.is_dir() and os.access(home, os.W_OK)


def _unused_name(home: Path, folder: Path) -> Path:
    """Picks the same name at each try, so that the draft of a move that crashed is replaced."""
    digests = (hashlib.sha256(b"%d" % n + bytes(folder)).hexdigest() for n in itertools.count())
    names = (home / f"{folder.name.lstrip('.')[:40]}-{digest[:8]}" for digest in digests)
    return next(name for name in names if not os.path.lexists(name))


def _record(folder: Path) -> bytes:
    found = Folder.at(folder)
    assert found
    return json.dumps(found._asdict()).encode()


def _is_in_the_project(state: Path, workers: Path) -> bool:
    return state.name == POINTER or _lies_in(state, workers)


def _lies_in(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory)


def _mounts() -> dict[str, str]:
    return {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}


def _ends_with_the_container(state: Path, folder: Path) -> bool:
    """Whether the folder is on a volume, while the state is in a home that nobody chose."""
    mounts = _mounts()

    def file_system(path: Path) -> str:
        places = map(str, (path.resolve(), *path.resolve().parents))
        return next((mounts[place] for place in places if place in mounts), "")

    is_chosen = bool(os.environ.get("XDG_STATE_HOME"))
    is_on_a_volume = file_system(folder) not in ("overlay", "tmpfs")
    return not is_chosen and is_on_a_volume and file_system(state) == "overlay"
