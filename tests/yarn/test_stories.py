"""The stories that every cluster shares, and the guide."""

import os
import shutil
import sys
from pathlib import Path

from tests.acceptance.clusters.stories import Stories
from tests.acceptance.test_guides import blocks, type_in
from tests.support.project import ROOT
from tests.support.waiting import until
from tests.yarn.pools import ONE_CLUSTER, up

pytestmark = ONE_CLUSTER


class TestYarn(Stories):
    def check_shapes(self, site, groups):
        # The ResourceManager forgets a container that has ended, but its log has each grant.
        log = (site.directory / "manager.log").read_text().splitlines()
        grants = [line.split() for line in log if ": Assigned container " in line]
        shapes = {site.name_of(words[6]): " ".join(words[9:]) for words in grants}
        for worker, group in groups.items():
            gpu = "<memory:1408, vCores:2, yarn.io/gpu: 1>"
            assert shapes[worker].startswith(gpu if group == "gpu" else "<memory:2048, vCores:1>")


def test_the_guide_works_as_it_says(site, project):
    guide = (ROOT / "docs/guides/yarn.md").read_text()
    *_, change_directory, export, start = blocks(guide, "sh")[0].splitlines()
    assert export.startswith("export YARN_URL=")
    assert start == "ebbtide up --listen $(hostname):7311"
    example = ROOT / change_directory.removeprefix("cd ")
    shutil.copytree(example, project.directory, dirs_exist_ok=True)
    assert all(excerpt in project.read("ebbtide.yaml") for excerpt in blocks(guide, "yaml"))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    project.environment |= {"YARN_URL": site.url, "PATH": path}
    up(project)
    for step in "".join(blocks(guide, "console")).split("$ ")[1:]:
        command, *expected = step.splitlines()
        type_in(project, command, expected)
    until(lambda: not site.workers("solvers"))
    assert project.stop() == 0
