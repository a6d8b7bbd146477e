"""The `celery` rule: queued, reserved and active tasks, and which workers are busy."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Annotated, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.backend import Fleet
from ebbtide.model.credentials import Referable, Reference
from ebbtide.model.plugins import Extra
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Flag, SettingError, Text
from ebbtide.model.signal import (
    Activity,
    DrainingProbe,
    Notes,
    PolledRule,
    Signal,
    SignalContext,
    StopMoment,
)
from ebbtide.model.template import WORKER_NAME, Template
from ebbtide.model.worker import Instance
from ebbtide.signals._common.amqp import SCHEMES, Amqp, Queues, has_one_host
from ebbtide.signals._common.redis import RedisSource, Sentinel
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals.celery.activity import reply_timeout, running_tasks
from ebbtide.signals.celery.amqp import AmqpBroker
from ebbtide.signals.celery.drain import Drainer
from ebbtide.signals.celery.flow import CeleryFlow
from ebbtide.signals.celery.messages import Broker, prefetched_beyond
from ebbtide.signals.celery.redis import SEPARATOR, RedisBroker
from ebbtide.support.text import listing, plural, quoted

_REDIS_KEYS = ("sentinel", "prefix", "separator")
_WORKER_COMMAND = re.compile(r"\bcelery\b.*\sworker\b", re.DOTALL)
_NOT_PREFORK = re.compile(r"\s(-P|--pool)(?![\s=\"']*(prefork|processes)\b)")


def _broker_url(url: str) -> str:
    """Checks the URL. Celery's own spellings are accepted, so that one variable serves both."""
    url = re.sub(r"^pyamqp(?=s?://)", "amqp", url)
    url = re.sub(r"(?<=[?&]ssl_cert_reqs=)CERT_(\w+)", lambda match: match[1].lower(), url)
    if has_one_host(url, SCHEMES) or url.startswith(("redis://", "rediss://", "unix://")):
        return url
    raise ValueError(
        "is not the URL of one Redis or RabbitMQ broker; write redis://HOST:PORT/DATABASE, "
        "amqp://USER:PASSWORD@HOST:PORT/VHOST, rediss://... or amqps://..."
    )


class CeleryRule(ServerSource):
    """Reads the tasks that are queued, reserved or active in Celery. A busy worker has a hold."""

    needs: ClassVar[Extra | None] = Extra("ebbtide.signals.celery.clients", "celery")
    shows_flow: ClassVar[bool] = True
    safe_keys = "url queue inspect prefetch control_exchange sentinel prefix separator"

    url: Annotated[Text, AfterValidator(_broker_url), Referable] = Field(repr=False)
    """The broker's URL begins with redis://, rediss://, unix://, amqp:// or amqps://."""
    queue: Queues = ("celery",)
    """The rule reads this queue, or sums a list of queues."""
    inspect: Flag = True
    """The workers are asked what they hold. With false, only the broker is read."""
    prefetch: Flag = False
    """Workers prefetch tasks as the application's settings say. With false, Ebbtide turns that
    down in the workers that it starts, so that the first of them leaves tasks for the others."""
    control_exchange: Text = "celery"
    """This must equal Celery's setting of the same name."""
    sentinel: Sentinel | None = None
    """With this, the URL lists Redis sentinels, with commas between them."""
    prefix: Text = ""
    """On Redis, this must equal the transport option global_keyprefix."""
    separator: Annotated[Text, Field(min_length=1)] = SEPARATOR
    """On Redis, this must equal the transport option sep."""

    @model_validator(mode="after")
    def _fits_the_url(self) -> Self:
        if isinstance(self.url, Reference):
            return self
        if urlsplit(self.url).scheme not in SCHEMES:
            self._redis()
            return self
        for key in _REDIS_KEYS:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise SettingError("is only for Redis; remove it", key)
        self._check_tls("amqps")
        return self

    def check_confined(self) -> None:
        super().check_confined()
        if not isinstance(self.url, Reference) and urlsplit(self.url).scheme not in SCHEMES:
            self._redis().check_confined()

    def check_flow(self) -> None:
        if not self.inspect:
            message = "hides the workers' tasks and counts from 'target_wait'; remove it"
            raise SettingError(message, "inspect")

    def open(self, context: SignalContext) -> Signal:
        return _CelerySignal(self, context)

    def open_probe(self) -> DrainingProbe:
        return _CeleryProbe(self)

    def source(self) -> str:
        """The reading depends on the target, so only rules with the same one share a signal."""
        return f"{self.probe_source()} {self.target}"

    def probe_source(self) -> str:
        unread = {*PolledRule.model_fields, "prefetch"} - {"type"}
        return self.model_dump_json(exclude=unread)

    def worker_variables(self, template: Template) -> Mapping[str, str]:
        """`celery worker` takes the default of each option from a variable of this form."""
        # On RabbitMQ, workers that share a node name take turns at the commands meant for one.
        variables = {"CELERY_WORKER_HOSTNAME": f"{WORKER_NAME}@%h"}
        command = template.run if isinstance(template.run, str) else " ".join(template.run or ())
        if self.prefetch or "--prefetch-multiplier" in command:
            return variables
        variables["CELERY_WORKER_PREFETCH_MULTIPLIER"] = "1"
        # Only Redis has this option. With it, threads fetch once a second, and greenlets never.
        may_be_redis = isinstance(self.url, Reference) or not self.url.startswith(SCHEMES)
        is_prefork = _WORKER_COMMAND.search(command) and not _NOT_PREFORK.search(command)
        if may_be_redis and is_prefork and "CELERY_WORKER_POOL" not in template.env:
            variables["CELERY_WORKER_DISABLE_PREFETCH"] = "true"
        return variables

    def broker(self) -> Broker:
        self.require_variables()
        timeout = reply_timeout(self.timeout) if self.inspect else None
        if urlsplit(self.url).scheme in SCHEMES:
            return AmqpBroker(Amqp(self), self.control_exchange, timeout)
        return RedisBroker(
            self._redis(), self.prefix, self.separator, self.control_exchange, timeout
        )

    def _redis(self) -> RedisSource:
        """The broker's settings as those of a Redis server, whose validation also checks them."""
        keys = {"type", "url", "username", "password", "tls", "sentinel", "timeout"}
        return _RedisServer.model_validate(self.model_dump(include=keys))


class _RedisServer(RedisSource):
    """The settings of a Redis broker. They make clients, and are never opened as a rule."""

    def open(self, context: SignalContext) -> Signal:
        raise NotImplementedError("these settings only make clients")


class _CelerySignal:
    """Owns the connection to the broker from which the backlog is read."""

    def __init__(self, rule: CeleryRule, context: SignalContext) -> None:
        self._queues = rule.queue
        self._target = rule.target
        self._clock = context.clock
        self._wants_flow = context.wants_flow
        self._flow = CeleryFlow()
        self._broker = rule.broker()

    async def read(self) -> Reading:
        wants_flow = self._wants_flow()
        backlog = await self._broker.backlog(self._queues, with_stats=wants_flow)
        unlisted, taken, notes = backlog[:3]
        now = self._clock.wall()
        due = [task for task in taken if task.eta <= now]
        count: float = unlisted + len(due)
        if self._target and (out_of_reach := prefetched_beyond(self._target, due)):
            count -= out_of_reach
            notes.append("tasks that a full worker has prefetched do not count")
        if later := len(taken) - len(due):
            # A stopping worker returns its ETA tasks, which would then look like a new backlog.
            count = max(count, 1)
            notes.append(f"one worker stays for {plural(later, 'task')} with an ETA still to come")
        flow = self._flow.flow(backlog, due) if wants_flow else None
        return Value(count, "; ".join(notes) or None, flow=flow)

    async def close(self) -> None:
        await self._broker.close()


class _CeleryProbe:
    """Owns the connection to the broker, and knows which workers have ever answered."""

    finishes_on_sigterm = True

    def __init__(self, rule: CeleryRule) -> None:
        self.name = rule.name
        self.source = rule.probe_source()
        self.interval = rule.interval
        self.timeout = rule.timeout
        self._rule = rule
        self._have_answered: set[str] = set()

    @cached_property
    def _broker(self) -> Broker:
        return self._rule.broker()

    @cached_property
    def _drainer(self) -> Drainer | None:
        """The drainer, for RabbitMQ only: Redis does not take a task back when heartbeats stop."""
        broker = self._broker
        return Drainer(broker) if self._rule.inspect and isinstance(broker, AmqpBroker) else None

    async def drain(
        self, workers: Sequence[Instance], leaving: Collection[str], fleet: Fleet, notes: Notes
    ) -> Mapping[str, StopMoment]:
        if self._drainer is None:
            return dict.fromkeys(leaving, StopMoment.ANY_TIME)
        return await self._drainer.drain(workers, leaving, fleet, notes)

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        if not self._rule.inspect:
            return {worker.name: Unavailable("'inspect' is off") for worker in workers}
        awaited = {worker.name for worker in workers if worker.running}
        tasks = await running_tasks(self._broker, awaited, fleet)
        awaited -= tasks.keys()
        doing: dict[str, Activity] = {worker.name: None for worker in workers}
        for worker in workers:
            if running := tasks.get(worker.name):
                kinds = listing(map(quoted, sorted(set(running))), 3)
                doing[worker.name] = f"running {plural(len(running), 'task')}: {kinds}"
            elif worker.name in awaited:
                doing[worker.name] = self._silence(worker)
            elif self._drainer and worker.uid in self._drainer.unfinished:
                doing[worker.name] = "running the tasks that it had reserved"
        self._have_answered = {
            worker.uid
            for worker in workers
            if worker.uid in self._have_answered or (worker.running and worker.name not in awaited)
        }
        return doing

    async def close(self) -> None:
        if "_broker" in vars(self):
            await self._broker.close()

    def _silence(self, worker: Instance) -> Activity:
        """A silent worker is never idle: a warm shutdown or a solo pool's task silences Celery."""
        if worker.stopping:
            return "finishing its tasks"
        if worker.uid in self._have_answered:
            return "too busy to answer, as a solo pool is while it runs a task"
        return Unavailable(
            "it has not answered yet: it is starting, runs a task in a solo pool, "
            "or needs a node name of its own that ends in @%h"
        )
