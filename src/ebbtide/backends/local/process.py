"""One local worker, and its record."""

from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.backends.local.claims import HOST
from ebbtide.backends.processes import spawn
from ebbtide.backends.processes.session import Session, SessionRecord
from ebbtide.model.template import Template
from ebbtide.model.worker import GroupId, Instance, WorkerId


@dataclass(slots=True, kw_only=True)
class Record(SessionRecord):
    """What the next controller needs in order to adopt a worker. It is stored as JSON."""

    pool: str
    group: str
    revision: str
    ordinal: int
    port: int
    token_digest: str
    workdir: str = "."
    devices: dict[str, list[str]] = field(default_factory=dict)
    started_at: float = 0.0
    unready: bool = False
    """Whether the worker failed its readiness probe when it was last asked."""

    @property
    def id(self) -> WorkerId:
        return WorkerId(GroupId(self.pool, self.group), self.name, self.name)


class Process(Session[Record]):
    """Owns one worker's session, and the instance that the loop sees of it."""

    def __init__(self, record: Record, child: spawn.Child | None = None) -> None:
        super().__init__(record, child)
        self.instance = Instance(
            name=record.name,
            uid=record.name,
            started_at=record.started_at,
            revision=record.revision,
            ordinal=record.ordinal,
            stopping=record.signalled,
            host=HOST,
            port=record.port,
            pid=record.pid,
        )
        self.template: Template | None = None
        """None for an adopted worker of an older version."""

    def directory(self) -> Path:
        """The directory in which the worker started, even if it has been renamed since."""
        workdir = Path(self.record.workdir)
        return workdir if workdir.exists() else Path(f"/proc/{self.record.pid}/cwd")
