"""The installation's YARN application: submitting it, and becoming its master's leader."""

import asyncio
import base64
import contextlib
import secrets
from dataclasses import asdict, dataclass
from typing import Any

from ebbtide.backends.remote.scheduler import SchedulerContext
from ebbtide.backends.yarn import submission
from ebbtide.backends.yarn.link import MasterAddress, MasterLink
from ebbtide.backends.yarn.rest import Rest, listed, summary
from ebbtide.backends.yarn.settings import Yarn
from ebbtide.model.errors import EbbtideError, NotFound, NotReady
from ebbtide.support.certificates import Authority

_ENDED = ("FINISHED", "FAILED", "KILLED")
_MASTER_LOG_BYTES = 4000


class MasterStarting(NotReady):
    """The application has no master at present, and YARN is starting one."""


class ApplicationEnded(EbbtideError):
    """The application has ended, and all its containers with it."""


class MasterFails(EbbtideError):
    """A master has ended before any controller reached it."""


@dataclass(slots=True)
class ApplicationRecord:
    """What the next controller needs in order to lead the master. It is stored as JSON."""

    id: str
    certificate: str
    secret: str
    reader_secret: str
    """Lets workers download from the master."""
    epoch: int = 0


class YarnApplication:
    """Owns the application's record, and knows which attempt at a master was last reached."""

    def __init__(self, rest: Rest, context: SchedulerContext, key: str, stored: Any) -> None:
        self.record = ApplicationRecord(**stored) if stored else None
        self._rest = rest
        self._context = context.backend
        self._installation = context.installation
        self._key = key
        self._reached: int | None = None
        self._attempt = ""

    @property
    def has_been_led(self) -> bool:
        return self.record is not None and self.record.epoch > 0

    async def submit(self, settings: Yarn) -> None:
        await self._require_recovery()
        id = (await self._rest.manager("apps/new-application", "POST"))["application-id"]
        # The master's private key is never stored. YARN keeps it for later attempts.
        identity = Authority.generate()
        record = ApplicationRecord(id, identity.certificate, _secret(), _secret())
        credentials = {
            "key": _der(identity.key.private),
            "cert": _der(record.certificate),
            "controller": record.secret.encode(),
            "reader": record.reader_secret.encode(),
        }
        document = submission.application(settings, id, self._installation, credentials)
        # Save the id before submitting, or a restart would leave this application and make another.
        await self._context.records.save({self._key: asdict(record)})
        self.record, self._reached = record, 0
        self._context.fence()
        try:
            await self._rest.manager("apps", "POST", document)
        except EbbtideError as error:
            if not isinstance(error, NotReady):  # Without an answer, it may have been accepted.
                await self.forget()
            raise

    async def lead(self) -> MasterLink:
        """Connects to the master, which from then on obeys no earlier controller."""
        record = self.record
        assert record
        master, attempt = await self._locate(record)
        while True:
            # The store takes this write only from the leader. So no deposed controller can come by
            # a higher epoch, even after a restored backup has set the count back.
            record.epoch += 1
            await self._context.records.save({self._key: asdict(record)})
            self._context.fence()
            async with contextlib.AsyncExitStack() as failing:
                link = await MasterLink.open(master, "lead", record.epoch)
                failing.push_async_callback(link.aclose)
                match await link.receive():
                    case ["following"]:
                        failing.pop_all()
                        self._reached = attempt
                        return link
                    case ["stale", epoch]:
                        record.epoch = int(epoch)
                    case _:
                        raise NotReady(f"the master of {record.id} refuses this controller")

    async def containers(self) -> set[str]:
        """What the ResourceManager lists. After its restart, that grows as the nodes come back."""
        assert self.record
        path = f"apps/{self.record.id}/appattempts/{self._attempt}/containers"
        reply = await self._rest.manager(path)
        return {each["containerId"] for each in listed(reply.get("containers", reply), "container")}

    async def kill(self) -> None:
        assert self.record
        self._context.fence()
        body = b"<appstate><state>KILLED</state></appstate>"
        await self._rest.manager(f"apps/{self.record.id}/state", "PUT", body)
        await self.forget()

    async def forget(self) -> None:
        self.record = None
        await self._context.records.delete([self._key])

    async def _locate(self, record: ApplicationRecord) -> tuple[MasterAddress, int]:
        await self._require_recovery()
        try:
            report = (await self._rest.manager(f"apps/{record.id}"))["app"]
        except NotFound:
            raise ApplicationEnded(f"YARN does not know {record.id}") from None
        reason = summary(report.get("diagnostics") or "")
        if (state := report["state"]) in _ENDED:
            raise ApplicationEnded(f"{record.id} has ended as {state}" + (reason and f": {reason}"))

        reply = await self._rest.manager(f"apps/{record.id}/appattempts")
        attempts = sorted(listed(reply, "appAttempts", "appAttempt"), key=lambda each: each["id"])
        number = attempts[-1]["id"] if attempts else 0
        if self._reached is None:
            self._reached = number
        host, _, port = (report.get("amRPCAddress") or "").rpartition(":")
        if state == "RUNNING" and port.isdigit():
            self._attempt = attempts[-1]["appAttemptId"]
            return MasterAddress(host, int(port), record.certificate, record.secret), number
        if number > self._reached + 1 and len(attempts) > 1:
            output = await self._output_of(attempts[-2])
            raise MasterFails(f"the ApplicationMaster of {record.id} does not start: {output}")
        raise MasterStarting(
            f"the ApplicationMaster of {record.id} is starting" + (reason and f": {reason}")
        )

    async def _require_recovery(self) -> None:
        """A ResourceManager answers before it has loaded its state. It then denies applications
        that are running, and a submission can make it crash."""
        if (await self._rest.manager("info"))["clusterInfo"]["haState"] == "INITIALIZING":
            raise NotReady("the ResourceManager is starting")

    async def _output_of(self, attempt: Any) -> str:
        node = attempt.get("nodeHttpAddress", "").rpartition("//")[2]
        with contextlib.suppress(EbbtideError, TimeoutError):
            async with asyncio.timeout(5):
                container = attempt.get("containerId", "")
                log = await self._rest.log(node, container, submission.LOG_FILE, 2**20)
                return summary(log.data[:_MASTER_LOG_BYTES].decode(errors="replace"))
        return "see the log of its last attempt"


def _secret() -> str:
    return secrets.token_hex(32)


def _der(pem: str) -> bytes:
    return base64.b64decode(pem.split("-----")[2])
