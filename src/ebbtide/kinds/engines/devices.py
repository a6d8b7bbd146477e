"""How an engine's worker finds its own devices."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ebbtide.model.profile import Profile
from ebbtide.probes import discovery


async def own_devices(profile: Profile, names: Iterable[str]) -> dict[str, list[str]]:
    """Returns the devices that the backend assigned, or discovers them in a pod."""
    assigned, found = json.loads(os.environ.get("EBBTIDE_RESOURCES", "{}")), {}
    for name in names:
        wanted = profile.executor.resources[name]
        if name in assigned:
            addresses = assigned[name]
        elif script := wanted.discovery_script:
            addresses = await discovery.addresses(name, script, Path.cwd(), os.environ)
        else:
            addresses = [str(index) for index in range(wanted.amount)]
        found[name] = addresses[: wanted.amount]
    return found
