import gc
import signal
import sys
from pathlib import Path
from typing import Any

import click

from ebbtide.cli import _options

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEEDS = (
    ("tls_key", ["tls_cert"]),
    ("keda_tls_cert", ["keda_listen"]),
    ("keda_tls_key", ["keda_tls_cert"]),
    ("keda_client_ca", ["keda_listen"]),
    ("keda_client_ca", ["keda_tls_cert", "tls_cert"]),
    ("guard_service", ["guard_listen"]),
)


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


@click.command()
@_options.file
@click.option("--listen", metavar="HOST:PORT", help="By default 127.0.0.1:7311, or a free port.")
@click.option(
    "--state",
    metavar="DIR",
    type=click.Path(path_type=Path),
    envvar="EBBTIDE_STATE",
    help="Where the store, the token and the workers' logs are kept. Also EBBTIDE_STATE. "
    "By default under ~/.local/state/ebbtide.",
)
@click.option("--tls-cert", type=_PEM, help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", type=_PEM, help="Its key, if that is in another file.")
@click.option("--advertise", metavar="HOST", help="The name by which workers reach it.")
@click.option("--peer-host", metavar="HOST", help="The name by which other controllers reach it.")
@click.option("--keda-listen", metavar="HOST:PORT", help="Serve KEDA's external scaler.")
@click.option("--keda-tls-cert", type=_PEM, help="Its certificate chain. By default --tls-cert.")
@click.option("--keda-tls-key", type=_PEM, help="The key for --keda-tls-cert.")
@click.option("--keda-client-ca", type=_PEM, help="Serve only clients that this authority signed.")
@click.option("--guard-listen", metavar="HOST:PORT", help="Guard pods against others' deletions.")
@click.option("--guard-service", metavar="NAMESPACE/NAME", help="The Service that leads to it.")
@_options.backend
@click.option("--watch-pools", is_flag=True, help="Also run the cluster's Pool resources.")
@click.option(
    "--proxies",
    metavar="N",
    type=click.IntRange(1, 64),
    help="How many processes take services' requests. By default 1.",
)
@click.option("--no-proxy", is_flag=True, help="Leave services' requests to `ebbtide proxy`.")
@click.option("--dry-run", is_flag=True, help="Decide, but start and stop nothing.")
@click.option("--keep-workers", is_flag=True, help="Leave local workers for the next start.")
@click.option("--plain", is_flag=True, help="Log lines only, even on a terminal.")
@_options.json_lines
def up(
    proxies: int | None,
    no_proxy: bool,
    keep_workers: bool,
    plain: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Run the controller.

    FILE (by default ebbtide.yaml) is reloaded when it changes. SIGINT or SIGTERM drains and stops
    local workers. Pressing Ctrl-C again kills them.
    """
    gc.disable()  # Imports leave almost no garbage, and collecting slows the start.
    import asyncio

    from ebbtide import app
    from ebbtide.app import interpreter
    from ebbtide.cli._console import Console

    gc.freeze()
    gc.enable()
    if proxies and no_proxy:
        raise click.UsageError("give --proxies or --no-proxy, not both")
    options = app.Options(
        **arguments,
        proxies=0 if no_proxy else proxies or 1,
        keeps_proxies=True,
        on_terminal=sys.stdout.isatty(),
    )
    for option, needed in _NEEDS:
        if arguments[option] and not any(arguments[each] for each in needed):
            flags = " or ".join(map(_flag, needed))
            raise click.UsageError(f"{_flag(option)} needs {flags}")
    live = options.on_terminal and not plain and not as_json
    console = Console(options.redact, as_json=as_json, live=live)

    async def run() -> None:
        await app.serve(options, console.show, keep_workers=keep_workers)
        # All is done, so a late second signal must not change the exit code.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)

    with console.attached():
        interpreter.run(run())
