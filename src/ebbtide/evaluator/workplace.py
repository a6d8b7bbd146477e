"""Where an attempt runs: putting its inputs there, and collecting its outputs."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ebbtide.client import _packing
from ebbtide.client._packing import Packed, Source
from ebbtide.evaluator import scratch
from ebbtide.evaluator.scratch import Scratch
from ebbtide.evaluator.transfer import Transfer
from ebbtide.model.errors import BadInput
from ebbtide.model.files import CHUNK, Entry
from ebbtide.support.text import listing, quoted

_WILDCARD = re.compile(r"[*?[]")
_Version = tuple[str, int, int]
"""A file's name, its size, and the time of its last change."""


class Workplace:
    """Owns an attempt's folder.

    In it, `work` is the job's directory unless the job names its own. `after` has a directory for
    each job that it waited for.
    """

    def __init__(self, files: Mapping[str, Any], transfer: Transfer, shared: Scratch) -> None:
        self.directory = Path()
        self.variables: dict[str, str] = {}
        self.hint: str | None = None
        """What may explain a failure of the job."""
        self._files = files
        self._transfer = transfer
        self._scratch = shared
        self._folder: Path | None = None
        self._given: set[_Version] | None = None
        """What a fresh directory had at the start, if the job names no outputs."""
        self._read = partial(shared.cached, download=transfer.chunk)

    def prepare(self, name: str) -> None:
        self._folder = self._scratch.new_directory(name)
        if workdir := self._files.get("workdir"):
            self.directory = Path(os.path.realpath(workdir))
            if not self.directory.is_dir():
                raise BadInput(f"the worker has no directory {workdir!r}")
        else:
            self.directory = self._folder / "work"
            self.directory.mkdir()
        self.variables["PWD"] = str(self.directory)
        taken: list[Entry] = []
        for id in self._files.get("inputs", ()):
            manifest = self._transfer.manifest(id)
            _packing.unpack(manifest, self._read, self.directory, replace=False)
            taken += manifest["files"]
        if self._files.get("inherits"):
            self._inherit(self._folder / "after", taken)
        if not (workdir or self._files.get("outputs")):
            self._given = set(map(_version, self._everything(lambda _: None)))

    def collect(self, note: Callable[[str], None]) -> str | None:
        """Stores the outputs. Returns a clause about those that the job did not write, if any."""
        patterns, unmatched = self._files.get("outputs", ()), []

        def unfit(why: str) -> None:
            note(f"{why}, so it is not stored")

        def sources() -> Iterator[Source]:
            if self._given is not None:
                # The directory is about to be removed, so what the job made there would be lost.
                yield from (s for s in self._everything(unfit) if _version(s) not in self._given)
            for pattern in patterns:
                is_matched = False
                for path in self._matches(self.directory, PurePosixPath(pattern).parts):
                    name = "/".join(path.relative_to(self.directory).parts)
                    for source in _packing.sources_at(path, name, [self.directory], unfit):
                        is_matched = True
                        yield source
                if not is_matched:
                    unmatched.append(pattern)

        if (packed := Packed(sources())).manifest["files"]:
            self._transfer.send("outputs", packed)
            unmatched = [each for each in unmatched if not _WILDCARD.search(each)]
        return f"it did not write {listing(map(quoted, unmatched))}" if unmatched else None

    def remove(self) -> None:
        if self._folder:
            scratch.remove(self._folder)

    def _everything(self, unfit: Callable[[str], None]) -> Iterator[Source]:
        return _packing.sources_at(self.directory, "", [self.directory], unfit)

    def _inherit(self, after: Path, taken: Sequence[Entry]) -> None:
        """Puts each prerequisite's outputs in `after`, and here too if their names are unique."""
        after.mkdir()
        self.variables["EBBTIDE_AFTER"] = str(after)
        jobs, offered = [], []
        for job in self._transfer.prerequisites():
            (own := after / str(job["id"])).mkdir()
            if id := job.pop("outputs"):
                manifest = self._transfer.manifest(id)
                _packing.unpack(manifest, self._read, own)
                offered += [(own, entry) for entry in manifest["files"]]
            jobs.append(job)
        (after / "jobs.json").write_text(json.dumps(jobs))
        clashes = _clashes([*taken, *(entry for _, entry in offered)])
        left_out = set()
        for own, entry in offered:
            if clashes.isdisjoint(_with_parents(entry["path"])):
                self._link(own / entry["path"], entry)
            else:
                left_out.add(entry["path"])
        if left_out:
            self.hint = (
                f"{listing(map(quoted, sorted(left_out)))} came from more than one place, so each "
                "earlier job's is only in $EBBTIDE_AFTER/ID/"
            )

    def _link(self, source: Path, entry: Entry) -> None:
        """Gives the job a second name for the file, or a copy if it has a directory of its own."""
        if source.is_dir():
            _packing.write(self.directory, entry, (), replace=False)
        elif self._files.get("workdir"):
            with source.open("rb") as file:
                contents = iter(partial(file.read, CHUNK), b"")
                _packing.write(self.directory, entry, contents, replace=False)
        else:
            (target := self.directory / entry["path"]).parent.mkdir(parents=True, exist_ok=True)
            try:
                target.hardlink_to(source)
            except OSError:
                shutil.copy(source, target)

    def _matches(self, path: Path, parts: Sequence[str]) -> Iterator[Path]:
        """Matches as a shell does. `glob` would follow a link to / and search the whole machine."""
        if not parts:
            yield path
            return
        if not (path.is_dir() and path.resolve().is_relative_to(self.directory)):
            return
        part, rest = parts[0], parts[1:]
        if os.path.lexists(path / part):  # A sweep's value may have brackets in it.
            yield from self._matches(path / part, rest)
        elif part == "**":
            yield from self._matches(path, rest)
            for child in path.iterdir() if rest else ():
                if not (child.is_symlink() or child.name.startswith(".")):
                    yield from self._matches(child, parts)
        elif _WILDCARD.search(part):
            for child in path.iterdir():
                is_hidden = child.name.startswith(".") and not part.startswith(".")
                if fnmatchcase(child.name, part) and not is_hidden:
                    yield from self._matches(child, rest)


def _version(source: Source) -> _Version:
    return source.entry["path"], source.entry["size"], source.path.stat().st_mtime_ns


def _with_parents(path: str) -> list[str]:
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _clashes(entries: Sequence[Entry]) -> set[str]:
    """Returns each path that two files have, or both a file and a directory."""
    paths = [each["path"] for each in entries]
    files = Counter(path for path in paths if not path.endswith("/"))
    directories = {each for path in paths for each in _with_parents(path.rpartition("/")[0])}
    return {path for path, count in files.items() if count > 1 or path in directories}
