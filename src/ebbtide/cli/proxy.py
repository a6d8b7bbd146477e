import functools
import os
import signal

import click

from ebbtide.cli import _options
from ebbtide.client import Client
from ebbtide.model.address import Address
from ebbtide.model.errors import BadInput


@_options.parsed
def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise ValueError(f"it {error}") from None


@click.command()
@click.argument("pools", metavar="[POOL]...", nargs=-1)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_address,
    help="Listen here in place of the pool's `listen`. Name exactly one pool with it.",
)
@click.option("--host", metavar="HOST", help="Listen on this host, at each pool's own port.")
@click.option(
    "--health",
    metavar="HOST:PORT",
    callback=_address,
    help="Accept connections here once the proxy is ready, for a TCP health check.",
)
@_options.json_lines
@_options.client
def proxy(
    client: Client,
    pools: tuple[str, ...],
    listen: Address | None,
    host: str | None,
    health: Address | None,
    as_json: bool,
) -> None:
    """Run a standalone proxy for the services, outside the controller.

    SIGINT or SIGTERM lets its requests finish. Pressing Ctrl-C again cuts them off.
    """
    import asyncio

    import uvloop

    from ebbtide.app.interrupts import second_ctrl_c
    from ebbtide.cli._console import Console
    from ebbtide.client._transport import Endpoint
    from ebbtide.proxy.binding import OwnBinding
    from ebbtide.proxy.remote import Proxies
    from ebbtide.server.listen import bind
    from ebbtide.support.secrets import Redactor
    from ebbtide.support.tasks import background

    if listen and len(pools) != 1:
        raise BadInput("--listen is for one pool; name it, or give --host")
    binding = OwnBinding(*listen, True) if listen else OwnBinding(host, None, True)

    def find() -> tuple[Endpoint, str]:
        return client._find(os.environ.get("EBBTIDE_PROXY_TOKEN"))

    async def announce(proxies: Proxies) -> None:
        while health and not proxies.ready:  # noqa: ASYNC110 (it has several causes, and is brief)
            await asyncio.sleep(0.1)
        if health:
            listener, _ = bind([health])
            async with await asyncio.start_server(lambda _, writer: writer.close(), sock=listener):
                await asyncio.Event().wait()

    async def run() -> None:
        loop, proxies = asyncio.get_running_loop(), Proxies(find, pools, binding)
        serving = asyncio.gather(proxies.follow(), announce(proxies))
        # The cache cancels the task only once, however many signals come.
        stop = functools.cache(serving.cancel)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop)
        await asyncio.wait([serving])
        async with (
            background(proxies.close()) as closing,
            background(second_ctrl_c("press Ctrl-C again to cut off the requests")) as forced,
        ):
            await asyncio.wait([closing, forced], return_when=asyncio.FIRST_COMPLETED)
        if isinstance(error := serving.exception(), Exception):
            raise error

    find()  # Fail early if no controller can be found.
    with Console(Redactor(), as_json=as_json, live=False).attached():
        uvloop.run(run())
