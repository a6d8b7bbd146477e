"""Stopping a Celery worker on RabbitMQ from consuming, before it gets its stop signal.

After that signal most of Celery's pools send no heartbeats. RabbitMQ then gives a task that is
still running, and not yet acknowledged, to another worker too.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ebbtide.model.backend import Fleet
from ebbtide.model.signal import Notes, StopMoment
from ebbtide.model.worker import Instance
from ebbtide.signals.celery.amqp import AmqpBroker, routes_in
from ebbtide.signals.celery.messages import CeleryReply, CeleryTask, owner_of, tasks_in

# Once a node has no queues, the tasks that it lists afterwards are all that it will ever have.
_COMMANDS = ("active_queues", "scheduled", "reserved", "active", "stats")
_SOON = 30.0
"""A task whose ETA is nearer than this might start before the signal has arrived."""


@dataclass
class _Node:
    name: str = ""
    queues: set[str] = field(default_factory=set)
    tasks: list[CeleryTask] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)

    @property
    def may_run_a_task_twice(self) -> bool:
        """A task may use `acks_late`, unless one of the same name was acknowledged at its start."""
        acknowledged_early = {task.name for task in self.tasks if task.acknowledged}
        return any(task.name not in acknowledged_early for task in self.tasks)


class Drainer:
    """Knows which draining workers still have tasks. A worker's note lists its cancelled queues."""

    def __init__(self, broker: AmqpBroker) -> None:
        self.unfinished: set[str] = set()
        """The uids of the draining workers that still have tasks."""
        self._broker = broker

    async def drain(
        self, workers: Sequence[Instance], leaving: Collection[str], fleet: Fleet, notes: Notes
    ) -> Mapping[str, StopMoment]:
        for uid in notes.keys() - {worker.uid for worker in workers}:
            del notes[uid]
        reachable = [worker for worker in workers if worker.running and not worker.stopping]
        self.unfinished &= {worker.uid for worker in reachable if worker.name in leaving}
        asked = [worker for worker in reachable if worker.name in leaving or worker.uid in notes]
        moments = {worker.name: StopMoment.ANY_TIME for worker in workers if not worker.running}
        nodes = await self._inspect({worker.name for worker in asked}, fleet) if asked else {}
        for worker in asked:
            if (node := nodes.get(worker.name)) is None:
                continue
            if worker.name in leaving:
                moments[worker.name] = await self._cancel(worker, node, notes)
                continue
            # The note stays, because Celery forgets such a queue again whenever it reconnects.
            for queue in sorted(set(notes[worker.uid]) - node.queues):
                await self._broker.send(node.name, "add_consumer", queue=queue)
        return moments

    async def _cancel(self, worker: Instance, node: _Node, notes: Notes) -> StopMoment:
        if not node.queues:
            self.unfinished.discard(worker.uid)
            if node.tasks:
                self.unfinished.add(worker.uid)
            return StopMoment.WHEN_IDLE if node.may_run_a_task_twice else StopMoment.ANY_TIME
        # A command for a name that several workers share could reach one that is staying.
        if await self._broker.is_shared(node.name):
            return StopMoment.ANY_TIME
        noted = set(notes.get(worker.uid, ()))
        if node.queues <= noted:
            for queue in sorted(node.queues):
                await self._broker.send(node.name, "cancel_consumer", queue=queue)
        else:
            # Store the queues before cancelling them, or a restart could not give them back.
            notes[worker.uid] = sorted(noted | node.queues)
        return StopMoment.NOT_YET

    async def _inspect(self, workers: set[str], fleet: Fleet) -> dict[str, _Node]:
        """Returns the node of each of these workers that has answered every command."""
        nodes: defaultdict[str, _Node] = defaultdict(_Node)
        found: dict[str, _Node] = {}

        def on_reply(reply: CeleryReply) -> bool:
            node = nodes[reply.node]
            node.name = reply.node
            node.answered.add(reply.command)
            if reply.command == "active_queues":
                node.queues |= {route.queue for route in routes_in(reply)}
            node.tasks += [task for task in tasks_in(reply) if task.eta < time.time() + _SOON]
            if (owner := owner_of(reply, fleet)) and len(node.answered) == len(_COMMANDS):
                found[owner] = node
            return workers <= found.keys()

        await self._broker.ask(_COMMANDS, on_reply)
        return found
