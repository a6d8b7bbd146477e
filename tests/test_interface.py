"""The public interface is a promise, so it changes only on purpose."""

import re

from tests.support.interface import facts
from tests.support.project import ROOT

RECORDED = set((ROOT / "tests/data/interface.txt").read_text().splitlines())


def test_nothing_public_has_gone():
    assert RECORDED - facts() == set()


def test_every_python_name_is_in_the_manual():
    """Those of `ebbtide.resources` are PySpark's, which the manual says once for all of them."""
    words = set(
        re.findall(r"\w+", " ".join(page.read_text() for page in ROOT.glob("docs/**/*.md")))
    )
    names = (line.split()[1].partition("(")[0] for line in RECORDED if line.startswith("python "))
    own = {name for name in names if not name.startswith("ebbtide.resources.")}
    assert {name for name in own if not words.issuperset(name.split("."))} == set()


def test_nothing_has_become_public_unnoticed():
    assert facts() - RECORDED == set(), "if it is meant to be, run `make interface`"
