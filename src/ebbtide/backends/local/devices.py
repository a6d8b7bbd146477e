"""Finding the machine's GPUs and other devices."""

import os
import shutil
from pathlib import Path

from ebbtide.model.devices import parse_addresses
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.profile import Profile
from ebbtide.model.settings import Command
from ebbtide.probes.command import failure, inherited_environment, run_command
from ebbtide.support.text import plural

DISCOVERY_TIMEOUT = 30.0
_NVIDIA_SMI = ("nvidia-smi", "--query-gpu=index", "--format=csv,noheader")


async def discover(profile: Profile | None, directory: Path) -> dict[str, list[str]]:
    """The addresses of each resource that has any. A licence, say, is only a count."""
    found = {}
    for name, resource in (profile.executor.resources if profile else {}).items():
        try:
            if resource.discovery_script:
                found[name] = parse_addresses(
                    name, await _run(resource.discovery_script, directory)
                )
            elif name == "gpu":
                found[name] = await _nvidia_gpus(directory)
        except EbbtideError as error:
            raise EbbtideError(f"cannot find the {name} devices: {describe(error)}") from None
        if name in found and len(found[name]) < resource.amount:
            wanted = plural(resource.amount, f"{name} device")
            raise EbbtideError(f"a worker needs {wanted}, and this machine has {len(found[name])}")
    return found


async def _nvidia_gpus(directory: Path) -> list[str]:
    # A controller that was itself confined to some GPUs hands out only those.
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.replace(" ", "").split(",") if gpu and gpu != "-1"]
    if not shutil.which(_NVIDIA_SMI[0]):
        raise EbbtideError("there is no nvidia-smi; set CUDA_VISIBLE_DEVICES or a discovery_script")
    return (await _run(_NVIDIA_SMI, directory)).split()


async def _run(command: Command, directory: Path) -> str:
    result = await run_command(command, directory, inherited_environment(), DISCOVERY_TIMEOUT)
    if result.code != 0:
        raise EbbtideError(f"the script {failure(result)}")
    return result.stdout
