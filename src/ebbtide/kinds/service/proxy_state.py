"""The controller's record of one proxy."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ebbtide.kinds.session import SilenceTimer
from ebbtide.proxy.messages import ProxyAssignment, ProxyReport


@dataclass(eq=False, slots=True)
class ProxyState:
    """Owns a proxy's last report, and the last assignment that it was sent."""

    name: str
    send: Callable[[ProxyAssignment], None] | None
    """None while the proxy is disconnected. It may still be serving from its last assignment."""
    report: ProxyReport = field(default_factory=ProxyReport)
    is_own: bool = False
    """Whether this controller runs the proxy, and so knew of it from the start."""
    sent: ProxyAssignment | None = None
    silence: SilenceTimer | None = None
    """The time since the proxy's connection was lost."""
    fell_silent: bool = False
    """Whether the connection timed out. Had the proxy died, it would have been closed."""
    only_holds: bool = False
    """Whether the proxy has lost its slots and its demand, and keeps only its holds."""

    @property
    def is_up_to_date(self) -> bool:
        return self.sent is None or self.sent.version == self.report.version

    def claim(self, worker: str) -> int:
        """The most requests that the proxy can have at this worker, whatever is in transit."""
        grant = self.sent.workers.get(worker) if self.sent else None
        report = self.report
        return max(
            grant.slots if grant else 0,
            report.slots.get(worker, 0),
            report.in_flight.get(worker, 0),
        )
