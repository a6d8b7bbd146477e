import sys

import click

from ebbtide.cli import _options
from ebbtide.cli._output import say, say_json


@click.command()
@_options.json
def demo(as_json: bool) -> None:
    """Take real workers through a burst, with nothing else installed."""
    import asyncio
    import logging
    from dataclasses import asdict

    from ebbtide.cli._console import Console
    from ebbtide.demo import burst
    from ebbtide.model.secrets import Redactor

    console = Console(Redactor(), as_json=False, live=sys.stdout.isatty() and not as_json)
    with console.attached(logging.CRITICAL if as_json else logging.INFO):
        summary = asyncio.run(burst.run(console.show))
    if as_json:
        say_json(asdict(summary))
    else:
        say(f"\nWorkers: 0 -> {summary.peak_workers} -> {summary.final_workers}")
        say(f"Tasks: {summary.done} done, {summary.lost} lost")
        say(f"Long tasks that finished on a draining worker: {summary.finished_while_draining}")
    sys.exit(1 if summary.lost else 0)
