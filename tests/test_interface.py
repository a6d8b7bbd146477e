"""The public interface is a promise, so it changes only on purpose."""

from tests.support.interface import facts
from tests.support.project import ROOT

RECORDED = set((ROOT / "tests/data/interface.txt").read_text().splitlines())


def test_nothing_public_has_gone():
    assert RECORDED - facts() == set()


def test_nothing_has_become_public_unnoticed():
    assert facts() - RECORDED == set(), "if it is meant to be, run `make interface`"
