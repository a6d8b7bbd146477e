"""A connection to the ApplicationMaster, whose source is in `master/`.

It is TLS, and trusts only the certificate that was submitted with the application. A line is
URL-encoded words with spaces between them. The first says what the connection is for:

    lead SECRET EPOCH         Answered by `following`, or by `stale EPOCH` unless it is the highest.
    put SECRET DIGEST SIZE    Answered by `stored`, or by `send` and after the bytes by `stored`.
    get SECRET DIGEST         Answered by the bytes. Workers have a secret for this alone.

The leader then gives orders, which the master drops if the connection ends:

    want SHAPE RANK TOTAL     TOTAL counts every grant on this connection, so a grant that crosses
                              an order is not asked for twice. A lower RANK is served first.
    launch CONTAINER COMMAND SECRET
    release CONTAINER         Gives it back to YARN, which kills what runs in it.
    forget CONTAINER          Its exit has been stored.
    finish                    Ends the application, once it has no container.
    beat

And the master reports:

    granted SHAPE CONTAINER NODE WEB_ADDRESS
    refused SHAPE REASON
    exited CONTAINER STATUS DIAGNOSTICS SECONDS_AGO
    nodes                     Some node's state has changed.
    beat CONTAINERS AMOUNTS   The ResourceManager has answered. It means to preempt these
                              containers, and the queue has room for these amounts.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote_plus, unquote_plus

from ebbtide.model.errors import EbbtideError, NotReady, describe

SILENCE = 20.0
_LONGEST_LINE = 2**24
_CHUNK = 2**20


class MasterAddress(NamedTuple):
    """Where the master is, and what proves each end to the other."""

    host: str
    port: int
    certificate: str
    secret: str


class MasterLink:
    """Owns one connection. Its failures are all `NotReady`."""

    def __init__(
        self, master: MasterAddress, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.master = master
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, master: MasterAddress, purpose: str, *words: object) -> Self:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False  # The certificate is older than YARN's choice of a node.
        tls.load_verify_locations(cadata=master.certificate)
        with _reaching(master):
            async with asyncio.timeout(SILENCE):
                streams = await asyncio.open_connection(
                    master.host, master.port, ssl=tls, limit=_LONGEST_LINE
                )
        link = cls(master, *streams)
        link.send(purpose, master.secret, *words)
        return link

    def send(self, *words: object) -> None:
        self._writer.write(" ".join(quote_plus(str(word)) for word in words).encode() + b"\n")

    async def receive(self) -> list[str]:
        with _reaching(self.master):
            async with asyncio.timeout(SILENCE):
                line = await self._reader.readuntil()
        return [unquote_plus(word) for word in line[:-1].decode().split(" ")]

    async def send_file(self, path: Path, size: int) -> None:
        with path.open("rb") as file:
            while size and (chunk := await asyncio.to_thread(file.read, min(size, _CHUNK))):
                size -= len(chunk)
                self._writer.write(chunk)
                with _reaching(self.master):
                    await asyncio.wait_for(self._writer.drain(), SILENCE)

    async def aclose(self) -> None:
        """Lets what has been sent arrive, unless the master no longer reads."""
        self._writer.close()
        try:
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._writer.wait_closed(), 2)
        finally:
            self._writer.transport.abort()


async def upload(master: MasterAddress, path: Path, digest: str) -> None:
    size = (await asyncio.to_thread(path.stat)).st_size
    async with contextlib.aclosing(await MasterLink.open(master, "put", digest, size)) as link:
        if (answer := await link.receive()) == ["send"]:
            await link.send_file(path, size)
            answer = await link.receive()
    if answer != ["stored"]:
        raise EbbtideError(f"{path} changed while it was being sent")


@contextlib.contextmanager
def _reaching(master: MasterAddress) -> Iterator[None]:
    where = f"the ApplicationMaster at {master.host}:{master.port}"
    try:
        yield
    except TimeoutError:
        raise NotReady(f"{where} is silent, or has lost the ResourceManager") from None
    except asyncio.IncompleteReadError:
        raise NotReady(f"{where} closed the connection") from None
    except OSError as error:
        raise NotReady(f"cannot reach {where}: {describe(error)}") from None
