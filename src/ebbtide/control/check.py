"""Reading every signal once, without a controller."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Never

from ebbtide.control.credentials import CredentialCache
from ebbtide.control.readings import Readings
from ebbtide.model.clock import Clock
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.model.kind import PoolSpec
from ebbtide.model.reading import UNREAD, Reading, Unavailable
from ebbtide.model.signal import DerivedRule, SignalContext, SignalRule
from ebbtide.scaling.derive import with_derived
from ebbtide.support.secrets import Redactor

_AT_ONCE = 32
_NO_CONTROLLER = Unavailable("only a running controller has its value")

Checked = list[tuple[SignalRule, Reading | None]]
"""Each rule with its reading, which is None where only a running controller has one."""


class _NoEvents:
    def listen(self, name: str, ttl: float | None, changed: Callable[[], None]) -> Never:
        raise NotReady(_NO_CONTROLLER.cause)

    def latest(self, name: str) -> None:
        return None


async def check(
    pools: Mapping[str, PoolSpec], directory: Path, redact: Redactor
) -> dict[str, Checked]:
    """The readings by pool, or by POOL/PART for a pool's part, such as a tenant."""
    owners: dict[str, Sequence[SignalRule]] = {}
    for name, pool in pools.items():
        owners[name] = pool.rules
        for part, rules in pool.settings.inner_rules().items():
            owners[f"{name}/{part}"] = [rule.on(pool.backend_settings) for rule in rules]
    sources = {
        rule.source(): rule
        for rules in owners.values()
        for rule in rules
        if not isinstance(rule, DerivedRule)
    }
    read = dict(zip(sources, await _read([*sources.values()], directory, redact), strict=True))

    results: dict[str, Checked] = {}
    for owner, rules in owners.items():
        own = {rule.name: read[rule.source()] for rule in rules if rule.source() in read}
        known = with_derived(rules, own)
        results[owner] = [(r, None if known[r.name] is UNREAD else known[r.name]) for r in rules]
    return results


async def _read(rules: Sequence[SignalRule], directory: Path, redact: Redactor) -> list[Reading]:
    context = SignalContext(Clock(), directory, _NoEvents(), lambda: None)
    credentials = CredentialCache(context.clock, context.shared, redact)
    context.shared.provide(credentials)
    readings, turns = Readings(context, redact, credentials), asyncio.Semaphore(_AT_ONCE)

    async def read(rule: SignalRule) -> Reading:
        if rule.reads_workers:
            return UNREAD
        try:
            if rule.needs:
                await asyncio.to_thread(rule.needs.load, "it")
        except EbbtideError as error:
            return Unavailable(str(error))
        async with turns:
            reading = await readings.read_once(rule)
        return UNREAD if reading == _NO_CONTROLLER else reading

    try:
        return await asyncio.gather(*map(read, rules))
    finally:
        await context.shared.close()
