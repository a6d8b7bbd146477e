"""Small files for the tests to vary."""

from pathlib import Path

import pytest

from ebbtide.config import Config, ConfigError, import_files, parse

PATH = Path("f.yaml")
SAMPLE = Path(__file__).parents[1] / "data" / "pools.yaml"
POOL = "pools:\n  web:\n    run: x\n    max_replicas: 3\n"


def pool_with(*lines: str) -> str:
    """The lines are the fifth and following, and start in column 5."""
    return POOL + "".join(f"    {line}\n" for line in lines)


def rules(*items: str) -> str:
    """The rules are on the sixth line and following, and start in column 9."""
    return pool_with("rules:", *(f"  - {item}" for item in items))


def loaded(data: bytes | str, **environment: str) -> Config:
    return parse(data, PATH, environment)


def errors(data: bytes | str, **environment: str) -> list[str]:
    with pytest.raises(ConfigError) as raised:
        loaded(data, **environment)
    return [line.removeprefix(f"{PATH}:") for line in str(raised.value).splitlines()]


def imports_or_is_refused(path: Path) -> None:
    """Whatever the file holds, it gives either a valid Ebbtide file or errors of its own."""
    try:
        imported = import_files([path], {})
    except ConfigError as error:
        assert "report this bug" not in str(error)
    else:
        assert loaded(imported.yaml()).pools
