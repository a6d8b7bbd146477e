import sys

import click


@click.command()
def evaluator() -> None:
    """Run jobs, as a worker of a jobs pool.

    The first SIGINT or SIGTERM lets its jobs finish, and a second one kills them.
    """
    from ebbtide.evaluator.loop import main

    sys.exit(main())
