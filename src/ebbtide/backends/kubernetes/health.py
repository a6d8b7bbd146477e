"""Whether a pod can serve, by the kubelet's probes and the controller's own.

The controller sends the POSTs that a kubelet cannot. It also probes a pod that is starting, since
the kubelet probes only once a second and a request may be waiting.
"""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field

from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.probes import ProbeNote, note_on
from ebbtide.backends.kubernetes.site import Site
from ebbtide.model.worker import Instance
from ebbtide.probes import readiness
from ebbtide.probes.readiness import BUSY, LONGEST_BUSY, Verdict
from ebbtide.support.text import duration

UNREADY_TIMEOUT = 15.0
"""A kubelet that restarts reports all of its pods unready for a moment."""
HEAD_START = 15.0
"""How long the controller's own probe counts for a pod that the kubelet has not called ready."""
_FEW = 8
"""Up to this many starting pods are each probed a hundred times a second."""


@dataclass(slots=True)
class _ContainerRun:
    """What is known of one run of a pod's worker."""

    key: tuple[float | None, str | None]
    probing: asyncio.Task[None] | None = None
    answer: Verdict = field(default_factory=Verdict)
    passed_at: float | None = None
    confirmed: bool = False
    """Whether the kubelet has called the pod ready."""


class Health:
    """Owns the controller's probes of a group's pods, and how long each has been unready."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._runs: dict[str, _ContainerRun] = {}
        self._starting: set[asyncio.Task[None]] = set()
        self._unready_since: dict[str, float | None] = {}
        """By uid, since when a pod that was once ready has been unready. None while it is ready."""
        self._busy: frozenset[str] = frozenset()
        self._freed_at: dict[str, float] = {}
        """When each pod last stopped being busy."""

    def note_busy(self, uids: frozenset[str]) -> frozenset[str]:
        """Notes the pods whose work may block a probe. Returns the uids that changed."""
        before, self._busy = self._busy, uids
        self._freed_at |= dict.fromkeys(before - uids, self._site.clock.now())
        for uid in uids - before:  # A busy pod was ready once, perhaps under an earlier controller.
            self._unready_since.setdefault(uid, None)
        return before ^ uids

    def was_ready(self, pod: Pod) -> bool:
        return pod.uid in self._unready_since or "readinessProbe" not in pod.container

    def is_settled(self, pod: Pod) -> bool:
        """Whether a ready pod stays so for as long as the cluster reports no change."""
        run = self._runs.get(pod.uid)
        return run is None or (run.confirmed and run.probing is None)

    def judge(self, pod: Pod, address: Instance) -> Verdict:
        if (note := note_on(pod)) is None:
            verdict = Verdict(pod.ready)
        else:
            verdict = self._by_probe(pod, note, self._follow(pod, note, address))
        if verdict.ready:
            self._unready_since[pod.uid] = None
        return verdict

    def keep(self, uids: Collection[str]) -> None:
        for uid in [uid for uid in self._runs if uid not in uids]:
            _stop_probing(self._runs.pop(uid))
        for uid in [uid for uid in self._unready_since if uid not in uids]:
            del self._unready_since[uid]
        self._freed_at = {uid: at for uid, at in self._freed_at.items() if uid in uids}

    def _follow(self, pod: Pod, note: ProbeNote, address: Instance) -> _ContainerRun:
        run, key = self._runs.get(pod.uid), (pod.running_since, address.host)
        if run is None or run.key != key:
            if run:
                _stop_probing(run)
            run = self._runs[pod.uid] = _ContainerRun(key)
        run.confirmed |= pod.ready
        early = note.early and not run.confirmed and run.passed_at is None
        if pod.terminating or None in key or not (note.needs_controller or early):
            _stop_probing(run)
        elif run.probing is None:
            run.probing = asyncio.create_task(self._probe(pod.uid, run, note, address))
            run.probing.add_done_callback(self._starting.discard)
            self._starting.add(run.probing)
        return run

    async def _probe(
        self, uid: str, run: _ContainerRun, note: ProbeNote, address: Instance
    ) -> None:
        def report(verdict: Verdict) -> None:
            if verdict.ready and run.probing:
                run.passed_at = self._site.clock.now()
                self._starting.discard(run.probing)
            before, run.answer = run.answer, verdict
            if run.answer != before:
                self._site.changed()

        await readiness.follow(
            note.probe,
            lambda: readiness.check_port(note.probe, address),
            report,
            lambda: address if len(self._starting) <= _FEW else None,
            lambda: uid in self._busy,
        )

    def _by_probe(self, pod: Pod, note: ProbeNote, run: _ContainerRun) -> Verdict:
        # A failed early probe proves nothing: the controller may have no route to the pod.
        answer = run.answer if note.needs_controller else Verdict(ready=True)
        if answer.unhealthy:
            return answer
        if pod.ready or (note.early and self._has_head_start(pod, run)):
            return answer
        late = self._late(pod, note)
        cause = ": ".join(filter(None, [late, answer.problem])) if late else None
        return Verdict(False, answer.problem or (BUSY if pod.uid in self._busy else None), cause)

    def _has_head_start(self, pod: Pod, run: _ContainerRun) -> bool:
        if run.confirmed or run.passed_at is None or not pod.rest_is_ready:
            return False
        return not self._is_past(run.passed_at + HEAD_START)

    def _late(self, pod: Pod, note: ProbeNote) -> str | None:
        if pod.terminating or (running_since := pod.running_since) is None:
            return None
        if pod.uid in self._unready_since:
            since = self._unready_since[pod.uid] or self._site.clock.now()
            self._unready_since[pod.uid] = since
            deadline, cause = since + UNREADY_TIMEOUT, "it was ready, and no longer is"
            # Once the pod's requests have ended, the kubelet needs time to probe it again.
            freed_at = math.inf if pod.uid in self._busy else self._freed_at.get(pod.uid, -math.inf)
            asked_by = freed_at + note.probe.interval + note.probe.timeout + UNREADY_TIMEOUT
            deadline = max(deadline, min(asked_by, since + LONGEST_BUSY))
        else:
            deadline = running_since + note.probe.deadline
            cause = f"not ready within {duration(note.probe.deadline)}"
        return cause if self._is_past(deadline) else None

    def _is_past(self, time: float) -> bool:
        if not (past := self._site.clock.now() >= time):
            self._site.wake_at(time)
        return past


def _stop_probing(run: _ContainerRun) -> None:
    if run.probing:
        run.probing.cancel()
        run.probing = None
