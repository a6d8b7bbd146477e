"""A real disk that is small enough to fill."""

import contextlib
import errno
import os
import subprocess

from tests.support.servers import missing


class SmallDisk:
    def __init__(self, path, size="8m"):
        self.path = path
        self._filler = path / "filler"
        path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", path]
        if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
            missing("a machine on which the tests may mount a tmpfs, and run as root")

    def fill(self):
        with self._filler.open("ab", 0) as filler:
            try:
                while True:
                    filler.write(bytes(2**16))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free(self):
        self._filler.unlink()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(FileNotFoundError):
            self.free()
        subprocess.run(["umount", "--lazy", self.path], check=True)
