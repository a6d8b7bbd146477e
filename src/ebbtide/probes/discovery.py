"""Running the script that lists the devices of one resource, such as a machine's GPUs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ebbtide.model.devices import parse_addresses
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.probes.command import failure, run_command

if TYPE_CHECKING:
    from ebbtide.model.settings import Command

_TIMEOUT = 30.0


async def addresses(
    resource: str, script: Command, directory: Path, variables: Mapping[str, str]
) -> list[str]:
    with finding(resource):
        return parse_addresses(resource, await output_of(script, directory, variables))


async def output_of(script: Command, directory: Path, variables: Mapping[str, str]) -> str:
    result = await run_command(script, directory, variables, _TIMEOUT)
    if result.code != 0:
        raise EbbtideError(f"the script {failure(result)}")
    return result.stdout


@contextlib.contextmanager
def finding(resource: str) -> Iterator[None]:
    """Adds the resource's name to an error."""
    try:
        yield
    except EbbtideError as error:
        raise EbbtideError(f"cannot find the {resource} devices: {describe(error)}") from None
