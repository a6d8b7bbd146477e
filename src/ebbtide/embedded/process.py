"""A controller for one program, in a process that cleans up however that program ends."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ebbtide.client import Client
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.profile import Profile
from ebbtide.model.worker import DEFAULT_GROUP

DOWNSCALE_DELAY = "2s"


def document(
    kind: str,
    keys: Mapping[str, Any],
    default: Profile | None,
    profiles: Mapping[Profile | str, Mapping[str, Any]],
) -> str:
    """The file that the arguments of `Cluster` stand for. Its pool is named after the kind."""
    if not isinstance(default, Profile | None):
        raise BadInput(f"profile must be a built profile, not {type(default).__name__}")
    keys = {key: value for key, value in keys.items() if value is not None}
    for key, value in (("profiles", profiles), ("env", keys.get("env", {}))):
        if not isinstance(value, Mapping):
            raise BadInput(f"{key} must be a dict, not {type(value).__name__}")
    named = {DEFAULT_GROUP: default} if default else {}
    groups = {}
    for profile, settings in profiles.items():
        if isinstance(profile, Profile) and profile != (default or Profile()):
            named[name := f"profile-{profile.id}"] = profile
        elif profile in (DEFAULT_GROUP, default or Profile()):
            name = DEFAULT_GROUP
        else:
            raise BadInput(f"a key of profiles must be a profile or 'default', not {profile!r}")
        groups[name] = settings
    pool = {**keys, "kind": kind, "profiles": groups}
    if default:
        pool["profile"] = DEFAULT_GROUP
    if keys.get("backend", "local") == "local":
        # Local workers import what the program can, and start quickly enough to be let go soon.
        path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
        pool["env"] = {"PYTHONPATH": path, **keys.get("env", {})}
        pool.setdefault("downscale_delay", DOWNSCALE_DELAY)
    text = json.dumps({"profiles": named, "pools": {kind: pool}}, default=_plain)
    return text.replace("${", "$${")


def _plain(value: object) -> object:
    if isinstance(value, Profile):
        return value.model_dump(mode="json", exclude_defaults=True)
    return dict(value) if isinstance(value, Mapping) else str(value)


class Embedded:
    """Owns the process of one program's controller."""

    def __init__(self, content: str, listen: str, advertise: str | None) -> None:
        self._state = tempfile.mkdtemp(prefix="ebbtide-")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ebbtide.embedded.controller"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C in a notebook must not reach the controller.
        )
        self._owner = os.getpid()
        self._order = {"content": content, "listen": listen, "advertise": advertise}

    def client(self) -> Client:
        """Starts the pool."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps({**self._order, "state": self._state}), file=self._process.stdin)
        self._process.stdin.flush()
        if not (line := self._process.stdout.readline()):
            raise EbbtideError("the controller ended as it started")
        if error := (answer := json.loads(line)).get("error"):
            raise (BadInput if answer["bad_input"] else EbbtideError)(error)
        return Client(state=self._state)

    def close(self) -> None:
        if os.getpid() == self._owner:
            # Send a line, since a fork of this program may keep the pipe from closing.
            self._process.communicate("\n")
