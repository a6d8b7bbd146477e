import subprocess
import sys
import tarfile

import pytest

from tests.support.project import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the sdist, so that one lacks nothing either."""
    directory = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "--directory", directory, "--target"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True)
    [sdist] = directory.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(directory, filter="data")
    subprocess.run([*build, "wheel"], cwd=str(sdist).removesuffix(".tar.gz"), check=True)
    [wheel] = directory.glob("*.whl")
    return wheel
