"""Paths, which SkyPilot takes from the current directory and Ebbtide from the file's."""

import os
from pathlib import Path

from ebbtide.config.importers.building import literal
from ebbtide.config.importers.skypilot.section import Section
from ebbtide.config.tree import Map, Scalar


def workdir(task: Section) -> Scalar | None:
    if (part := task.get("workdir")) is None:
        return None
    if isinstance(part.node, Map):
        task.warn("workdir", "is ignored: no repository is cloned, so name a directory")
    elif task.context.backend != "local":
        task.warn("workdir", "is ignored: nothing is copied into a pod, so put it in the image")
    else:
        return locate(task, "workdir")
    return None


def locate(section: Section, key: str) -> Scalar | None:
    """Returns an absolute path, so that it means the same wherever the new file is saved."""
    if (path := section.value(key, _path, None)) is None:
        return None
    choices = [section.context.directory / path, path]
    # Unlike Path.exists, this does not raise for a path that is too long or not permitted.
    found = next((each for each in choices if os.access(each, os.F_OK)), None)
    if found is None:
        where = "" if path.is_absolute() else " beside the file or in the current directory"
        section.warn(key, f"does not exist{where}; create it, or correct the path")
    text = str((found or choices[0]).absolute())
    return Scalar(section.node.entries[key].value.at, literal(text), unquoted=True)


def _path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError("is not a path; write one, or remove the key")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("names an unknown user's home; write the path in full") from None
