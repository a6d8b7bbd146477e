"""One local worker: a main process and everything in its session."""

import asyncio
import hashlib
import json
import signal
import subprocess
from dataclasses import dataclass, field

from ebbtide.backends.local import system
from ebbtide.backends.local.claims import HOST
from ebbtide.model.worker import GroupId, Instance

LEFTOVER_GRACE = 5.0
"""How long the children of a worker that died have between SIGTERM and SIGKILL."""


@dataclass(slots=True)
class Record:
    """What the next controller needs in order to adopt a worker. It is stored as JSON."""

    name: str
    pool: str
    group: str
    revision: str
    ordinal: int
    port: int
    token_digest: str
    devices: dict[str, list[str]] = field(default_factory=dict)
    started_at: float = 0.0
    pid: int = 0
    birth: str = ""
    signalled: bool = False

    @property
    def group_id(self) -> GroupId:
        return GroupId(self.pool, self.group)

    def variables(self) -> dict[str, str]:
        variables = {
            "EBBTIDE_POOL": self.pool,
            "EBBTIDE_WORKER": self.name,
            "EBBTIDE_ORDINAL": str(self.ordinal),
            "HOST": HOST,
            "PORT": str(self.port),
        }
        if self.devices:
            variables["EBBTIDE_RESOURCES"] = json.dumps(self.devices)
        if "gpu" in self.devices:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(self.devices["gpu"])
        return variables


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Process:
    def __init__(self, record: Record, child: subprocess.Popen[bytes] | None = None) -> None:
        """An adopted process is not our child, so its exit code cannot be known."""
        self.record = record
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
        self.killed = False
        self._child = child
        # Pids are reused. Once the main process is gone, the session's number is ours only for
        # as long as someone has been watching.
        self._session_is_ours = child is not None or self.main_is_alive()

    def main_is_alive(self) -> bool:
        return system.birth(self.record.pid) == self.record.birth

    def members(self) -> list[int]:
        """Blocks."""
        pids = system.members(self.record.pid)
        if not self._session_is_ours:
            name = self.record.name
            self._session_is_ours = any(
                system.has_variable(p, "EBBTIDE_WORKER", name) for p in pids
            )
        return pids if self._session_is_ours else []

    def terminate(self) -> None:
        """Only the main process: it knows best how to end its children's work."""
        self.record.signalled = True
        if self.main_is_alive():
            system.send([self.record.pid], signal.SIGTERM)

    async def kill(self) -> None:
        self.killed = True
        await asyncio.to_thread(self._kill_members)

    async def wait(self) -> int | None:
        """Returns the main process's exit code, once the whole session is gone."""
        await system.exit_of(self.record.pid, self.record.birth)
        code = self._child.wait() if self._child else None
        if not (left := await asyncio.to_thread(self.members)):
            return code

        # With `cd app && worker`, SIGTERM has so far reached only the shell.
        system.send(await asyncio.to_thread(system.leaders, left), signal.SIGTERM)
        time = asyncio.get_running_loop().time
        began = time()
        while await asyncio.to_thread(self.members):
            waited = time() - began
            # After a stop that was ordered, holds and stop_timeout decide. After a crash, we do.
            if self.killed or (waited > LEFTOVER_GRACE and not self.record.signalled):
                await self.kill()
            await asyncio.sleep(min(0.01 + waited / 4, system.POLL_INTERVAL))
        return code

    def _kill_members(self) -> None:
        system.send(system.with_descendants(self.members()), signal.SIGKILL)
