"""The first program in a worker's container. It fetches the pool's files, and runs the launcher.

It runs on the node's own Python, which may be as old as 3.6, and can import nothing of Ebbtide's.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

_KEPT_SECONDS = 24 * 3600
_OWN = Path(".ebbtide").resolve()
# The launcher's libraries come last in its path, and are left out of the worker's.
_LAUNCH = """
import runpy, sys
if sys.version_info < (3, 11):
    sys.exit(sys.executable + " is older than Python 3.11; ship one in 'archives', or set 'python'")
sys.path.append(sys.argv.pop())
runpy.run_module("ebbtide.backends.remote.launcher", run_name="__main__")
"""


def main() -> None:
    order = read_order()
    # YARN shares this directory among the application's containers, and deletes it after them.
    cache = Path(os.environ["LOCAL_DIRS"].split(",")[0]) / "ebbtide"
    cache.mkdir(mode=0o700, exist_ok=True)
    programs = []
    for name, digest, packing in order["parcels"]:
        link = Path(name).absolute()
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(fetch(order["master"], cache, digest, packing, link.name))
        if packing and (link / "bin").is_dir():
            programs.append(str(link / "bin"))

    packed = shutil.which("python", path=":".join(programs)) if programs else None
    python = order["python"] or packed
    if python is None:
        python = sys.executable
        programs.append(call_it_python(python))
    os.environ["PATH"] = ":".join([*programs, os.environ.get("PATH", os.defpath)])
    ticket = order["ticket"]
    ticket["log"] = sys.argv[1]
    # Python looks beside a script's real file, where the neighbours of its link are missing.
    path = os.environ["PYTHONPATH"] = f"{_OWN / 'worker'}:{Path.cwd()}"
    if "PYTHONPATH" in ticket["env"]:
        ticket["env"]["PYTHONPATH"] += f":{path}"
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(json.dumps(ticket).encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
    python = str(Path(python).absolute()) if "/" in python else python
    os.execvp(python, [python, "-c", _LAUNCH, str(_OWN / "launcher")])


def call_it_python(interpreter: str) -> str:
    """Most systems have only `python3`, and a pool's `run` says `python` everywhere else."""
    script = _OWN / "bin" / "python"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(interpreter)} "$@"\n')
    script.chmod(0o700)
    return str(script.parent)


def read_order() -> "dict[str, Any]":
    """Takes the one secret in the container's credentials, and leaves no copy for the worker."""
    path = Path(os.environ.pop("HADOOP_TOKEN_FILE_LOCATION"))
    data = path.read_bytes()
    path.unlink()
    # The secret is ASCII, and stands whole in both of the formats that Hadoop writes.
    start = data.index(b'{"ticket"')
    order: dict[str, Any] = json.JSONDecoder().raw_decode(data[start:].decode("latin-1"))[0]
    return order


def fetch(master: "list[Any]", cache: Path, digest: str, packing: str, name: str) -> Path:
    """Downloads a parcel once for each node, and keeps it from being pruned while this runs."""
    home = cache / f"{digest}-{packing or 'file'}"
    in_use = lock(home.with_suffix(".used"), fcntl.LOCK_SH)
    os.set_inheritable(in_use, True)
    os.utime(in_use)
    fetching = lock(home.with_suffix(".lock"), fcntl.LOCK_EX)
    target = home if packing else home / name
    if not target.exists():
        prune(cache)
        with tempfile.TemporaryDirectory(dir=str(cache)) as scratch:
            fetched = Path(scratch) / "download"
            download(master, digest, fetched)
            if packing:
                fetched = unpack(fetched, packing)
            else:
                fetched.chmod(0o500)
                home.mkdir(exist_ok=True)
            fetched.rename(target)
    os.close(fetching)
    return target


def lock(path: Path, mode: int) -> int:
    descriptor = os.open(str(path), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def download(master: "list[Any]", digest: str, target: Path) -> None:
    host, port, certificate, secret = master
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cadata=certificate)
    received = hashlib.sha256()
    connection = tls.wrap_socket(socket.create_connection((host, port), 60))
    with connection, target.open("wb") as file:
        connection.sendall(f"get {secret} {digest}\n".encode())
        for chunk in iter(lambda: connection.recv(1 << 16), b""):
            received.update(chunk)
            file.write(chunk)
    if received.hexdigest() != digest:
        raise OSError("a download from the ApplicationMaster was cut short")


def unpack(archive: Path, packing: str) -> Path:
    directory = archive.with_name("unpacked")
    directory.mkdir()
    if packing == "tar":
        subprocess.run(["tar", "-xof", str(archive), "-C", str(directory)], check=True)
        return directory
    with zipfile.ZipFile(str(archive)) as zipped:
        for member in zipped.infolist():
            path = Path(zipped.extract(member, str(directory)))
            if member.external_attr >> 16 & 0o100:  # zipfile does not make programs executable.
                path.chmod(0o700)
    return directory


def prune(cache: Path) -> None:
    for used in cache.glob("*.used"):
        if time.time() - used.stat().st_mtime > _KEPT_SECONDS:
            with contextlib.suppress(OSError):
                unused = lock(used, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(str(used.with_suffix("")), ignore_errors=True)
                os.close(unused)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError, zipfile.BadZipFile) as error:
        sys.exit(f"cannot set up the worker's container: {error}")
