"""Opening the rules of a `Pool` resource, with none of the controller's own rights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ebbtide.control.credentials import CredentialCache
from ebbtide.model.backend import Fleet
from ebbtide.model.clock import Clock
from ebbtide.model.confinement import confined
from ebbtide.model.errors import BadInput
from ebbtide.model.reading import Reading
from ebbtide.model.settings import SettingError
from ebbtide.model.shared import Shared
from ebbtide.model.signal import (
    Activity,
    DrainingProbe,
    HoldProbe,
    Notes,
    Signal,
    SignalContext,
    SignalRule,
    StopMoment,
)
from ebbtide.model.worker import Instance
from ebbtide.support.egress import restricted
from ebbtide.support.secrets import Redactor


class ConfinedCredentials(CredentialCache):
    """Owns one namespace's cached Secrets, and opens every signal and probe of its resources.

    Each rule is confined here, since a tenant's rules come through the API. It is confined again
    once its Secrets are filled in, since a Secret may hold any URL.
    """

    def __init__(self, clock: Clock, shared: Shared, redact: Redactor, namespace: str) -> None:
        super().__init__(clock, shared, redact)
        self._namespace = namespace

    def signal(self, rule: SignalRule, context: SignalContext) -> Signal:
        return super().signal(self._confined(rule), context)

    def probe(self, rule: SignalRule) -> HoldProbe | None:
        return super().probe(self._confined(rule))

    def open_signal(self, rule: SignalRule, context: SignalContext) -> Signal:
        rule = self._confined(rule)
        if not rule.connects:
            return super().open_signal(rule, context)

        def changed() -> None:
            # The tasks that this wakes belong to the controller, so they must not be restricted.
            with restricted(False):
                context.changed()

        with restricted():
            return _RestrictedSignal(super().open_signal(rule, replace(context, changed=changed)))

    def open_probe(self, rule: SignalRule) -> HoldProbe | None:
        with restricted():
            probe = super().open_probe(self._confined(rule))
        if isinstance(probe, DrainingProbe):
            return _RestrictedDrainingProbe(probe)
        return _RestrictedProbe(probe) if probe else None

    def _confined(self, rule: SignalRule) -> SignalRule:
        try:
            return confined(rule, self._namespace)
        except SettingError as error:
            subject = repr(str(error.path[-1])) if error.path else "the rule"
            raise BadInput(f"{subject} {error}") from None


class _RestrictedSignal:
    def __init__(self, signal: Signal) -> None:
        self._signal = signal

    async def read(self) -> Reading:
        with restricted():
            return await self._signal.read()

    async def close(self) -> None:
        with restricted():
            await self._signal.close()


class _RestrictedProbe:
    def __init__(self, probe: HoldProbe) -> None:
        self.name, self.source = probe.name, probe.source
        self.interval, self.timeout = probe.interval, probe.timeout
        self.finishes_on_sigterm = probe.finishes_on_sigterm
        self._probe = probe

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        with restricted():
            return await self._probe.poll(workers, fleet)

    async def close(self) -> None:
        with restricted():
            await self._probe.close()


class _RestrictedDrainingProbe(_RestrictedProbe):
    _probe: DrainingProbe

    async def drain(
        self, workers: Sequence[Instance], leaving: Collection[str], fleet: Fleet, notes: Notes
    ) -> Mapping[str, StopMoment]:
        with restricted():
            return await self._probe.drain(workers, leaving, fleet, notes)
