import shutil

import pytest

from ebbtide.model.reading import Unavailable, Value
from ebbtide.signals.command import CommandRule
from tests.support.brokers import failure


def rule(run):
    return CommandRule(type="command", run=run, target=1)


@pytest.mark.parametrize(
    ("run", "value"),
    [
        ("echo 12", 12),
        (["printf", "  2.5\\r\\n"], 2.5),
        ("printf '\\357\\273\\2777'", 7),
        ("echo 1e3; echo a warning >&2", 1000),
        ("echo 0; echo a warning >&2", 0),
        ("echo a | grep b | wc -l", 0),
        ("yes 0 | head -1", 0),
        ("(trap '' PIPE; yes 0) | head -1", 0),
        ("(echo a warning >&2; echo 0) | tail -1", 0),
        ("ls inbox 2>/dev/null | grep -q . || echo 0", 0),
        ("echo 'a\\nb' | wc -l", 2),
    ],
)
async def test_the_printed_number_is_the_reading(opened, run, value):
    assert await opened(rule(run)).read() == Value(value)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("true", "printed nothing, not a number"),
        ("echo NaN", "printed 'NaN', not a number"),
        ("echo 1e999", "printed '1e999', not a number"),
        ("echo 1; echo 2", "printed '1\\n2', not a number"),
        ("echo 0; echo no route >&2; exit 3", "exited with code 3: no route"),
        ("kill -9 $$", "was ended by signal 9"),
        ("(echo no inbox >&2; exit 1) | sort | wc -l", "exited with code 1: no inbox"),
        ("(exit 7) | wc -l", "exited with code 7: 0"),
    ],
)
async def test_anything_else_is_unavailable_and_never_zero(opened, run, cause):
    assert await opened(rule(run)).read() == Unavailable(f"the command {cause}")


@pytest.mark.parametrize("has_bash", [True, False])
@pytest.mark.parametrize(
    "run", ["ls inbox | wc -l", "echo $(ls inbox | wc -l)", ["sh", "-c", "ls inbox | wc -l"]]
)
async def test_a_missing_folder_is_not_an_empty_one(opened, tmp_path, monkeypatch, run, has_bash):
    if not has_bash:
        monkeypatch.setattr(shutil, "which", lambda name: None)
    signal = opened(rule(run))
    assert "inbox" in await failure(signal)
    (tmp_path / "inbox").mkdir()
    assert await signal.read() == Value(0)


async def test_it_runs_beside_the_file_without_the_administrators_token(
    opened, tmp_path, monkeypatch
):
    monkeypatch.setenv("EBBTIDE_TOKEN", "made-up")
    (tmp_path / "count").write_text("4")
    assert await opened(rule('test -z "$EBBTIDE_TOKEN" && cat count')).read() == Value(4)
