import pytest

from ebbtide.model.reading import Unavailable, Value
from ebbtide.signals.command import CommandRule


def rule(run):
    return CommandRule(type="command", run=run, target=1)


@pytest.mark.parametrize(
    ("run", "value"),
    [
        ("echo 12", 12),
        (["printf", "  2.5\\r\\n"], 2.5),
        ("printf '\\357\\273\\2777'", 7),
        ("echo 1e3; echo a warning >&2", 1000),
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
    ],
)
async def test_anything_else_is_unavailable_and_never_zero(opened, run, cause):
    assert await opened(rule(run)).read() == Unavailable(f"the command {cause}")


async def test_it_runs_beside_the_file_without_the_administrators_token(
    opened, tmp_path, monkeypatch
):
    monkeypatch.setenv("EBBTIDE_TOKEN", "made-up")
    (tmp_path / "count").write_text("4")
    assert await opened(rule('test -z "$EBBTIDE_TOKEN" && cat count')).read() == Value(4)
