"""What Celery shows `target_wait`: each worker's slots, and how many tasks it has begun."""

from collections import Counter
from collections.abc import Sequence

from ebbtide.model.flow import Consumer, Flow, Totals
from ebbtide.signals.celery.messages import CeleryBacklog, CeleryTask


class CeleryFlow:
    """Owns the names of the workers that answered the last read."""

    def __init__(self) -> None:
        self._answered: set[str] = set()

    def flow(self, backlog: CeleryBacklog, due: Sequence[CeleryTask]) -> Flow:
        """`due` leaves out the taken tasks whose ETA is still to come."""
        totals, consumers = {}, {}
        active = Counter(task.node for task in due if task.node and not task.is_prefetched)
        for reply in backlog.stats:
            match reply.body:
                case {"pid": int(pid), "total": dict(begun), "pool": dict(pool)}:
                    name = f"celery {reply.node} {pid}"
                    totals[name] = Totals(started=sum(n for n in begun.values() if type(n) is int))
                    # With --autoscale, the pool gives only its present size.
                    limits = (
                        reply.body.get("autoscaler", {}).get("max"),
                        pool.get("max-concurrency"),
                    )
                    slots = next((n for n in limits if type(n) is int and n > 0), 1)
                    host = reply.node.rpartition("@")[2]
                    consumers[name] = Consumer(host, pid, slots, min(active[reply.node], slots))
        # A solo pool does not answer while it runs a task, and no worker does while it stops.
        before, self._answered = self._answered, set(totals)
        return Flow(
            waiting=backlog.unlisted - backlog.silent,
            taken=len(due) + backlog.silent,
            running=active.total() + backlog.silent,
            totals=totals,
            counts_all=bool(totals) and before <= self._answered,
            consumers=consumers,
        )
