"""What the probes conclude from a broker's connections, poll by poll."""

import asyncio
import math

import pytest

from ebbtide.model.address import Address, Connection, client_address
from ebbtide.model.signal import Taken, Unrecognised, Unsure
from ebbtide.model.worker import Instance
from ebbtide.signals.rabbitmq.api import Channel, Queue
from ebbtide.signals.rabbitmq.channels import COLLECTED_WITHIN, Channels
from ebbtide.signals.redis import RedisRule
from ebbtide.signals.redis.clients import Client, Clients, clients_of
from ebbtide.signals.redis.consumers import Consumers
from ebbtide.signals.redis.pending import PendingEntries, StreamConsumer, by_name
from ebbtide.signals.redis.probe import RedisProbe

WAITING = "brpop", True


def instance(name, **keys):
    return Instance(name, name, 0, "", **keys)


def connection(name):
    return Connection(Address("10.0.0.1", 1), name)


class Polls:
    """Polls a second apart. A worker's connections are each a last command, or `WAITING`."""

    def __init__(self, **options):
        defaults = {"adds_tasks": True, "counts_moved": False, "is_schedule": False}
        self.consumers = Consumers(1, **defaults | options)
        self.now, self.pops, self.stopping = 0, 0, False

    def __call__(self, pops=0, silent_for=0, **workers):
        def clients(name, states):
            pairs = (state if state is WAITING else (state, False) for state in states)
            return [
                Client(connection(f"{name}{index}"), 0, silent_for, *pair)
                for index, pair in enumerate(pairs)
            ]

        self.pops += pops
        own = {name: clients(name, states) for name, states in workers.items()}
        every = Clients([client for each in own.values() for client in each], self.pops)
        instances = [instance(name, stopping=self.stopping) for name in workers]
        found = self.consumers.judge(instances, every, own, [], {}, self.now)
        self.now += 1
        return found


def tasks(activity):
    return activity.tasks if isinstance(activity, Taken) else 0


def test_the_instant_between_two_pops_keeps_a_worker_but_is_no_demand():
    poll = Polls()
    assert poll(pops=1, a=[WAITING]) == {"a": None}
    assert isinstance(poll(pops=1, a=["brpop"])["a"], Unsure)
    assert poll(pops=1, a=[WAITING]) == {"a": None}


def test_each_thread_that_has_stopped_waiting_has_a_task():
    poll = Polls()
    poll(pops=3, a=[WAITING] * 3 + ["evalsha"])
    poll(a=[WAITING, "set", "brpop", "evalsha"])
    assert tasks(poll(a=[WAITING, "set", "brpop", "evalsha"])["a"]) == 2
    # On its stop signal the idle thread ends, which is no new task.
    poll.stopping = True
    assert [tasks(poll(a=["set", "brpop"])["a"]) for _ in range(3)] == [2, 2, 2]


def test_a_thread_that_has_been_busy_since_the_start_is_seen_by_its_last_command():
    poll = Polls()
    assert poll(pops=2, a=[WAITING, "brpop"])["a"] is not None
    assert poll(a=[WAITING, WAITING]) == {"a": None}
    assert poll(a=[WAITING, WAITING, "brpop"]) == {"a": None}  # This is a spare connection.


def test_a_worker_that_is_still_loading_never_asks_for_another():
    poll = Polls()
    poll(a=[WAITING], b=[])
    for _ in range(10):
        found = poll(pops=50, silent_for=9, a=["set"], b=["get"])
        assert isinstance(found["b"], Unsure)
    assert poll.consumers.wants_backlog
    poll.consumers.note_queue(poll.now, is_empty=True)
    poll(silent_for=9, a=[WAITING], b=["get"])
    assert tasks(poll(silent_for=9, a=[WAITING], b=["get"])["b"]) == 1


def test_a_worker_that_connects_for_each_pop_is_held_from_its_first_task():
    poll = Polls()
    assert isinstance(poll(a=[])["a"], Unrecognised)
    poll(pops=1, a=[])
    assert isinstance(poll(a=[])["a"], Unsure)
    assert poll(pops=1, a=[WAITING]) == {"a": None}
    poll(a=[])
    assert tasks(poll(a=[])["a"]) == 1


def test_a_task_that_a_pod_popped_before_its_address_was_known_counts():
    poll = Polls()
    poll(a=[])
    poll(pops=1, a=[])
    poll(silent_for=2, a=["set"])
    assert tasks(poll(silent_for=3, a=["set"])["a"]) == 1


def test_a_worker_that_polls_is_stopped_only_after_a_poll_that_found_nothing():
    poll = Polls()
    poll(a=[])

    def may_stop(*, silent_for, is_empty):
        found = poll(pops=100, silent_for=silent_for, a=["lpop"])["a"]
        poll.consumers.note_queue(poll.now - 1, is_empty=is_empty)
        assert found == Unrecognised() or found.seems_idle
        return found == Unrecognised()

    assert not any(may_stop(silent_for=0, is_empty=False) for _ in range(5))
    # The worker pops the last task, and works on it.
    assert not any(may_stop(silent_for=seconds, is_empty=True) for seconds in range(9))
    assert may_stop(silent_for=0, is_empty=True)


@pytest.mark.parametrize("keys", ["counts_moved", "is_schedule"])
def test_a_worker_that_polls_does_not_wait_for_keys_that_need_never_be_empty(keys):
    poll = Polls(**{keys: True})
    assert isinstance(poll(silent_for=5, a=["lmove"])["a"], Unsure)
    assert poll(a=["lmove"]) == {"a": Unrecognised()}


def test_a_worker_that_never_pops_is_not_held_for_ever():
    poll = Polls()
    poll(a=[])
    assert "blocking pop" in poll(silent_for=60, a=["evalsha"])["a"].cause


def test_an_item_that_is_moved_to_a_second_key_of_the_rule_counts_once():
    poll = Polls(counts_moved=True)
    poll(pops=1, a=["blmove"])
    assert poll(a=["set"]) == {"a": Taken("it has taken 1 task", 0)}


@pytest.mark.parametrize("takes_a_task", [False, True])
async def test_slow_matching_neither_misses_a_task_nor_holds_an_idle_worker(takes_a_task):
    class Probe(RedisProbe):
        is_blocked = True

        async def _ask(self):
            return Clients([Client(connection("a"), 0, 0, "brpop", self.is_blocked)], 1)

    class SlowFleet:
        async def owners(self, connections):
            await asyncio.sleep(0.15)
            probe.is_blocked = not takes_a_task
            return dict.fromkeys(connections, "a")

    probe = Probe(RedisRule(type="redis", key="mail", target=1))
    activity = (await probe.poll([instance("a")], SlowFleet()))["a"]
    assert activity.at_work == 1 if takes_a_task else activity is None


@pytest.mark.parametrize("has_begun", [False, True])
async def test_the_shared_query_does_not_use_a_probe_that_has_closed(has_begun):
    steps, began = [], asyncio.Event()

    class Probe(RedisProbe):
        async def _ask(self):
            began.set()
            await asyncio.sleep(0.05)
            steps.append("asked")
            return Clients()

        async def _close_clients(self):
            steps.append("closed")

    probe = Probe(RedisRule(type="redis", key="k"))
    poll = asyncio.create_task(probe.poll([instance("a")], None))
    await (began.wait() if has_begun else asyncio.sleep(0))
    poll.cancel()
    await asyncio.wait([poll])
    await probe.close()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert steps == ["asked"] * has_begun + ["closed"]


async def test_a_pod_is_not_idle_for_the_connection_of_an_earlier_pod_at_its_address():
    class Probe(RedisProbe):
        async def _ask(self):
            left = Client(connection("left"), 50, 0, *WAITING)
            return Clients([left, Client(connection("own"), 101, 0, "set", False)], 2)

    class Pods:
        async def owners(self, connections):
            return dict.fromkeys(connections, "new")

    probe = Probe(RedisRule(type="redis", key="mail", target=1))
    probe._is_empty = lambda: asyncio.sleep(0, False)
    found = await probe.poll([instance("old"), Instance("new", "new", 100, "")], Pods())
    assert isinstance(found["new"], Unsure)


async def test_a_server_that_lists_no_commands_is_like_one_that_refuses():
    class Server:
        async def execute_command(self, *command):
            return [{"id": "1", "addr": "10.0.0.1:7", "age": "3", "flags": "N"}]

    assert "does not show" in (await clients_of(Server(), 0, is_cluster=False)).refusal


def test_a_server_on_ipv6_names_the_same_client():
    assert client_address("[::ffff:10.0.0.1]", 7) == Address("10.0.0.1", 7)


class Owns4711:
    def owner(self, hostname, pid):
        return "b" if pid == 4711 else None


def test_a_consumer_is_a_workers_if_it_has_its_name_or_its_pid():
    workers = [instance("mail-1"), instance("mail-12"), instance("b")]
    names = "mail-12", "mail-1:thread", "host.4711", "mail-123", "x4711"
    found = by_name([StreamConsumer(name, 0, 0) for name in names], workers, Owns4711())
    assert {worker: [each.name for each in theirs] for worker, theirs in found.items()} == {
        "mail-12": ["mail-12"],
        "mail-1": ["mail-1:thread"],
        "b": ["host.4711"],
        None: ["mail-123", "x4711"],
    }


def test_pending_entries_hold_their_worker_or_all_that_may_be_it():
    entries, busy, stray = PendingEntries(), Taken("busy"), StreamConsumer("?", 1, 50)

    def judge(consumers, **seen):
        workers = [instance(name) for name in seen]
        return entries.judge(workers, seen, lambda _: True, consumers, 0, 100)

    # A worker may read on while another thread has the entry.
    assert isinstance(judge({"a": [stray]}, a=None, b=None)["a"], Taken)
    assert judge({"a": [stray]}, a=None, b=None)["b"] is None
    assert judge({None: [stray]}, a=None, b=None)["b"].seems_idle
    assert judge({None: [stray]}, a=busy, b=None) == {"a": busy, "b": None}
    # The entry of a worker that has crashed is nobody's.
    assert judge({None: [stray]}, b=None) == {"b": None}
    assert judge({None: [stray, stray]}, b=None)["b"].seems_idle
    # Nor does it stand for the entry of a later worker, which has not been seen to wait yet.
    later, both = [Instance("c", "c", 90, "")], {None: [stray, StreamConsumer("new", 1, 95)]}
    assert entries.judge(later, {"c": Unsure("")}, lambda _: False, both, 0, 100)["c"]


class Statistics:
    """Polls a quarter of a second apart. A channel is its deliveries and acknowledgements."""

    def __init__(self):
        self.channels, self.now = Channels(), 0

    def __call__(self, live, seconds=0.25, reported=0, without_ack=0, unmatched=(), **workers):
        own = {
            name: [Channel(name, "node", connection(name), reported, *counts, without_ack)]
            for name, counts in workers.items()
        }
        every = [channel for each in own.values() for channel in each]
        own |= {name: [] for name in unmatched}
        for _ in range(round(4 * seconds)):
            self.now += 0.25
            found = self.channels.judge(every, own, [Queue(0, live, True)], self.now, self.now)
        return found


def test_statistics_prove_a_worker_idle_only_while_they_are_fresh():
    poll = Statistics()
    assert poll(0, a=(0, 0), b=(0, 0)) == {"a": None, "b": None}
    assert poll(1, a=(0, 0), b=(0, 0))["b"].lasts == math.inf
    fresh = poll(1, a=(1, 0), b=(0, 0))
    assert isinstance(fresh["a"], Taken)
    assert fresh["b"] is None
    # By now, the first may have finished and the second begun.
    assert poll(1, seconds=1, a=(1, 0), b=(0, 0))["b"].lasts == math.inf
    assert poll(1, seconds=7, a=(1, 0), b=(0, 0))["b"].lasts == COLLECTED_WITHIN
    assert poll(2, a=(2, 1), b=(0, 0))["b"] is not None


def test_a_rejected_message_does_not_hold_its_worker_for_ever():
    poll = Statistics()
    assert poll(0, a=(5, 4))["a"] is not None
    assert poll(0, seconds=21, a=(5, 4)) == {"a": None}
    assert isinstance(poll(1, a=(6, 4))["a"], Taken)
    assert isinstance(poll(1, seconds=60, reported=1, a=(6, 4))["a"], Taken)


def test_a_worker_that_rabbitmq_cannot_show_is_never_said_to_be_idle():
    poll = Statistics()
    assert "without acknowledging" in poll(0, without_ack=1, a=(0, 0))["a"].cause
    assert isinstance(poll(0, unmatched=["b"])["b"], Unrecognised)
    doubt = poll(1, unmatched=["b"])["b"]
    assert isinstance(doubt, Unsure)
    assert not doubt.seems_idle
