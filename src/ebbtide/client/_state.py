"""Finding a project folder's state directory, with the standard library alone.

The state has secrets, so it is kept outside the folder, which workers may serve and git may add.
`.ebbtide/location` in the folder points to it, and the state has a record of whose it is. The
pointer alone would be shared with a copy of the folder, and lost by `git clean`.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from ebbtide.client._transport import read_text

POINTER = ".ebbtide"
LOCATION_FILE = "location"
"""In the pointer: the path of the folder's own state directory."""
ELSEWHERE_FILE = "elsewhere"
"""In the pointer, while `up --state` runs: the path that it was given."""
FOLDER_FILE = "folder.json"
"""In the state directory and in the pointer: the `Folder` as it was at the last start."""
DEFAULT_FILE = "ebbtide.yaml"
SHARED_HOME = Path("/var/tmp")
"""For a user whose home cannot have the state. Unlike /tmp, it outlasts a reboot."""

_FS_IOC_GETVERSION = 0x80087601


class Folder(NamedTuple):
    """A directory, known by more than its name."""

    path: str
    device: int
    inode: int
    generation: int
    """Tells apart two directories that reused one inode. 0 if the system has no such number."""

    @classmethod
    def at(cls, path: Path) -> "Folder | None":
        try:
            facts = path.stat()
        except OSError:
            return None
        return cls(str(path.resolve()), facts.st_dev, facts.st_ino, _generation(path))

    @classmethod
    def recorded_in(cls, directory: Path) -> "Folder | None":
        try:
            return cls(**json.loads(read_text(directory / FOLDER_FILE) or ""))
        except (ValueError, TypeError):
            return None

    def is_same(self, other: "Folder | None") -> bool:
        """Compares without the device, whose number may change with a reboot."""
        return bool(other and (self.inode, self.generation) == (other.inode, other.generation))


def find(named: str | os.PathLike[str] | None = None, file: Path | None = None) -> Path:
    """The state directory that a name stands for. Without one, that of the current project.

    If the project's `file` is known, no folder above the file's is searched.
    """
    if named:
        path = Path(named)
        real = Path(os.path.realpath(path))
        return (state_of(real.parent) if real.name == POINTER else None) or path
    try:
        here = Path.cwd()
    except OSError:  # The current directory has been deleted.
        return Path(POINTER)
    for folder in (here, *here.parents):
        pointer = folder / POINTER
        # Another user could plant a pointer in a directory such as /tmp, and be sent our token.
        if folder == here or is_ours(pointer) or not os.path.lexists(pointer):
            state = find(read_text(pointer / ELSEWHERE_FILE) or pointer)
            if state != pointer or os.path.lexists(pointer):
                return state
        is_top = file and not folder.parent.is_relative_to(file.absolute().parent.resolve())
        if is_top or os.path.lexists(folder / DEFAULT_FILE):
            break  # The folders above belong to some other project.
    return Path(POINTER)


def is_pointer(directory: Path) -> bool:
    return os.path.lexists(directory / LOCATION_FILE)


def state_of(folder: Path) -> Path | None:
    """None if the folder has no state outside itself, as when it is new or a copy."""
    if (here := Folder.at(folder)) is None:
        return None
    if (state := pointed_to(folder)) and (owner := Folder.recorded_in(state)):
        return state if _is_owner(here, owner, state) else None
    # The pointer has been deleted or could not be written, or the home has moved.
    for state in (each for home in homes() if is_ours(home) for each in _entries(home)):
        if not state.name.startswith(".") and (owner := Folder.recorded_in(state)):
            has_name = owner.path == here.path
            has_inode = here.is_same(owner) and (has_name or here.device == owner.device)
            if (has_inode if here.generation else has_name) and _is_owner(here, owner, state):
                return state
    return None


def pointed_to(folder: Path) -> Path | None:
    location = read_text(folder / POINTER / LOCATION_FILE)
    return Path(location) if location else None


def homes() -> list[Path]:
    """The directories in which this user's state directories may be, the best first."""
    chosen = Path(os.environ.get("XDG_STATE_HOME", ""))
    own = Path(os.path.expanduser("~"))  # noqa: PTH111 (`Path.home` raises if there is none)
    found = [chosen / "ebbtide"] if chosen.is_absolute() else []
    if own.is_absolute() and is_ours(own):
        found.append(own / ".local/state/ebbtide")
    return [*found, SHARED_HOME / f"ebbtide-{os.geteuid()}"]


def is_ours(path: Path) -> bool:
    """Whether this user owns the path. In the shared directory a link must itself be ours."""
    try:
        return path.stat(follow_symlinks=path.parent != SHARED_HOME).st_uid == os.geteuid()
    except OSError:
        return False


def _is_owner(here: Folder, owner: Folder, state: Path) -> bool:
    """Whether `here` is the recorded folder, perhaps moved or restored, and not a copy of it."""
    if here == owner:
        return True
    original = Folder.at(Path(owner.path))
    if original and (original.device, original.inode) != (here.device, here.inode):
        if owner.is_same(original):
            return False
        if pointed_to(Path(owner.path)) == state and not owner.is_same(here):
            return False
    if owner.is_same(here):
        return True
    # The original may have been renamed since its last start, and this be a copy all the same.
    neighbours = {*_entries(Path(owner.path).parent), *_entries(Path(here.path).parent)}
    return not any(
        pointed_to(each) == state and owner.is_same(Folder.at(each)) for each in neighbours
    )


def _entries(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError:
        return []


def _generation(directory: Path) -> int:
    import fcntl

    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            reply = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
        finally:
            os.close(descriptor)
        return int.from_bytes(reply, sys.byteorder)
    return 0
