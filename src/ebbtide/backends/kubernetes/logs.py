"""A pod's output."""

import re

from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import PODS
from ebbtide.model.backend import LogChunk
from ebbtide.model.errors import NotFound

_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)")


async def tail(site: Site, pod: Pod, lines: int, cursor: str | None) -> LogChunk:
    """The cursor is the time of the last line."""
    since = _TIME.fullmatch(cursor or "")
    query = {"container": pod.container["name"], "timestamps": "true"}
    # The server takes only whole seconds, so some lines come again.
    query |= {"sinceTime": since[1] + since[3]} if since else {"tailLines": str(max(lines, 1))}
    try:
        text = await site.cluster.api.text(PODS.path(site.namespace, pod.name, "log"), query)
    except KubeError as error:
        if error.status == 404:
            raise NotFound(str(error)) from None
        if error.status != 400:
            raise
        text = ""  # The pod's container has not started.

    new = []
    for line in text.split("\n"):
        stamp, _, rest = line.partition(" ")
        if (time := _TIME.fullmatch(stamp)) and (not since or _order(time) > _order(since)):
            new.append(f"{rest}\n")
            cursor = stamp
    return LogChunk("".join(new) if since or lines else "", cursor or "")


def _order(time: re.Match[str]) -> str:
    return time[1] + (time[2] or "").ljust(9, "0")
