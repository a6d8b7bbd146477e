from pathlib import Path

import click

from ebbtide.cli import _options
from ebbtide.cli._output import say
from ebbtide.client._state import DEFAULT_FILE
from ebbtide.model.errors import BadInput

_STARTER = """\
version: 1

pools:
  hello:
    # Your worker. It is never stopped while a command under `ebbtide hold` runs.
    run: while ebbtide hold -- sh -c 'echo working; sleep 5'; do sleep 1; done
    max_replicas: 5
    downscale_delay: 10s
    rules:
      # One worker for every 10. Try: ebbtide event work 30
      - {type: event, name: work, target: 10}
      # - {type: redis, url: "${REDIS_URL}", key: jobs, target: 5}
      # - {type: cron, start: "0 9 * * 1-5", end: "0 17 * * 1-5", min_replicas: 1}
"""


@click.command()
@_options.file
def init(file: Path) -> None:
    """Write a starter file."""
    try:
        with file.open("x") as output:
            output.write(_STARTER)
    except FileExistsError:
        raise BadInput(f"{file} exists already; name another file") from None
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None
    argument = "" if file == Path(DEFAULT_FILE) else f" {file}"
    say(f"Wrote {file}. Run 'ebbtide up{argument}', and beside it 'ebbtide event work 30'.")
