"""Image layers with this checkout's Ebbtide, copied from the running environment."""

import compileall
import hashlib
import shutil
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.servers import missing

_SOURCE = Path(__file__).parents[2] / "src"
_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_PACKAGES = f"usr/local/lib/{_PYTHON}/dist-packages"
_IN_A_POD = {"python_full_version": "3.11.2"}
_CPP_LIBRARY = "libstdc++.so.6"  # NumPy needs it, and the base layer has none.
_COMMAND = """\
#!/usr/bin/python3
import sys

from ebbtide.cli import main

sys.exit(main())
"""


def build(base, directory, load, extra):
    """Calls `load(name, *layers)` unless it has done so for the same content. Returns the name.

    It has Ebbtide's dependencies and those of the extras, or without an extra none at all. They
    stay in `directory`, which containers see as /share.
    """
    with tarfile.open(base) as archive:
        theirs = archive.getmember("./usr/bin/python3").linkname
    if theirs != _PYTHON:
        missing(f"{theirs} and make .venv with it, since the test cluster's pods run that version")

    needed = _dependencies(extra) if extra else []
    versions = _digest(f"{each.name}=={each.version}".encode() for each in needed)
    own = _own_files()
    tag = _digest([versions.encode(), *(bytes(name) + own[name].read_bytes() for name in own)])
    name, loaded = f"localhost/ebbtide:{tag}", directory / f"{tag}.loaded"
    if loaded.exists():
        return name

    lower, upper = directory / versions, directory / "ebbtide"
    if not lower.exists():
        files = {name: path for each in needed for name, path in _files(each).items()}
        _copy(files, directory / "draft").rename(lower)
    shutil.rmtree(upper, ignore_errors=True)
    packages = _copy(own, upper / _PACKAGES)
    compileall.compile_dir(upper, quiet=2, stripdir=str(upper), prependdir="/")
    (packages / "share.pth").write_text(f"/share/{versions}\n")
    _copy({_CPP_LIBRARY: _cpp_library()}, upper / "usr/lib")
    (program := upper / "usr/local/bin/ebbtide").parent.mkdir()
    program.write_text(_COMMAND)
    program.chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", lower, upper], check=True)
    load(name, upper)
    loaded.touch()
    return name


def _dependencies(extra):
    seen, waiting = set(), [("ebbtide", each) for each in extra.split(",")]
    while waiting:
        name, extra = waiting.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        for each in map(Requirement, metadata.requires(name) or ()):
            if not each.marker or each.marker.evaluate({**_IN_A_POD, "extra": extra}):
                waiting += [(canonicalize_name(each.name), one) for one in each.extras or [""]]
    return [metadata.distribution(name) for name in sorted({n for n, _ in seen} - {"ebbtide"})]


def _cpp_library():
    known = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True)
    return next(line.split()[-1] for line in known.stdout.splitlines() if _CPP_LIBRARY in line)


def _files(distribution):
    files = {Path(file): Path(file.locate()) for file in distribution.files}
    wanted = (name for name in files if not {"..", "tests"} & set(name.parts))
    return {name: files[name] for name in wanted if files[name].exists()}


def _own_files():
    installed = _files(metadata.distribution("ebbtide"))
    files = {name: path for name, path in installed.items() if name.parts[0].endswith(".dist-info")}
    for path in sorted((_SOURCE / "ebbtide").rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            files[path.relative_to(_SOURCE)] = path
    return files


def _copy(files, root):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    for name, path in files.items():
        (target := root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)  # With its time, or its byte code would count as stale.
    return root


def _digest(parts):
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
