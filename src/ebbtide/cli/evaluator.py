import sys

import click


@click.command()
def evaluator() -> None:
    """Run jobs, as a worker of a jobs pool.

    SIGINT or SIGTERM lets its jobs finish. Pressing Ctrl-C again kills them.
    """
    from ebbtide.evaluator.loop import main

    sys.exit(main())
