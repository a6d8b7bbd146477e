"""Which controllers a client or a worker trusts, on every version of Python."""

import asyncio
import ssl

import pytest

from ebbtide.client._transport import trusting
from ebbtide.server.listen import tls_context
from tests.support.brokers import Certificates


async def test_a_plain_private_authority_vouches_for_its_own_names_only(tmp_path):
    (tmp_path / "other").mkdir()
    ours, other = Certificates(tmp_path), Certificates(tmp_path / "other")
    tls = tls_context(*ours.server)
    server = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", ssl=tls)

    async def connect(authority, name):
        reader, writer = await asyncio.open_connection(
            *server.sockets[0].getsockname(), ssl=trusting(str(authority)), server_hostname=name
        )
        assert await reader.read() == b""
        writer.close()

    try:
        await connect(ours.ca, "127.0.0.1")
        for authority, name in ((other.ca, "127.0.0.1"), (ours.ca, "elsewhere.test")):
            with pytest.raises(ssl.SSLCertVerificationError):
                await connect(authority, name)
    finally:
        server.close()
