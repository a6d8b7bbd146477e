"""Asking Celery's workers which tasks they are running."""

from collections.abc import Collection

from ebbtide.model.backend import Fleet
from ebbtide.signals.celery.messages import Broker, CeleryReply, owner_of, tasks_in

REPLY_TIMEOUT = 1.0
"""The longest wait for workers to answer, as for `celery inspect`."""


def reply_timeout(poll_timeout: float) -> float:
    """Leaves time to read the broker even if no worker answers."""
    return min(REPLY_TIMEOUT, poll_timeout / 3)


async def running_tasks(
    broker: Broker, workers: Collection[str], fleet: Fleet
) -> dict[str, list[str]]:
    """By worker, the names of its running tasks. A worker that does not answer is left out."""
    awaited = set(workers)
    names: dict[str, list[str]] = {}
    without_pid: dict[str, list[str]] = {}

    def on_reply(reply: CeleryReply) -> bool:
        # Match by pid, since by default the workers of one machine share a node name.
        for task in tasks_in(reply):
            if task.pid is None:
                without_pid.setdefault(reply.node, []).append(task.name)
            elif owner := owner_of(reply, fleet, task.pid):
                names.setdefault(owner, []).append(task.name)
        if owner := owner_of(reply, fleet):
            names.setdefault(owner, []).extend(without_pid.get(reply.node, ()))
            awaited.discard(owner)
        return not awaited

    # A worker answers in order, so its `stats` reply shows that its tasks are all listed.
    if awaited:
        await broker.ask(("active", "stats"), on_reply)
    return names
