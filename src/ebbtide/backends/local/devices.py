"""Finding the machine's GPUs and other devices."""

import os
import shutil
from pathlib import Path

from ebbtide.model.errors import CannotStart, EbbtideError
from ebbtide.model.profile import Profile
from ebbtide.probes import discovery
from ebbtide.probes.command import inherited_environment
from ebbtide.support.text import plural

_NVIDIA_SMI = ("nvidia-smi", "--query-gpu=index", "--format=csv,noheader")


async def discover(profile: Profile | None, directory: Path) -> dict[str, list[str]]:
    """The addresses of each resource that has any. A licence, say, is only a count."""
    found = {}
    for name, resource in (profile.executor.resources if profile else {}).items():
        if script := resource.discovery_script:
            variables = inherited_environment()
            found[name] = await discovery.addresses(name, script, directory, variables)
        elif name == "gpu":
            with discovery.finding(name):
                found[name] = await _nvidia_gpus(directory)
        if name in found and len(found[name]) < resource.amount:
            wanted = plural(resource.amount, f"{name} device")
            raise CannotStart(f"a worker needs {wanted}, and this machine has {len(found[name])}")
    return found


async def _nvidia_gpus(directory: Path) -> list[str]:
    # A controller that was itself confined to some GPUs hands out only those.
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.replace(" ", "").split(",") if gpu and gpu != "-1"]
    if not shutil.which(_NVIDIA_SMI[0]):
        raise EbbtideError("there is no nvidia-smi; set CUDA_VISIBLE_DEVICES or a discovery_script")
    return (await discovery.output_of(_NVIDIA_SMI, directory, inherited_environment())).split()
