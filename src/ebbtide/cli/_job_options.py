"""The options that describe a task definition's jobs."""

import click

application = click.option(
    "--application", "applications", metavar="NAME[:VERSION]", multiple=True, help="What it needs."
)
profile = click.option("--profile", metavar="NAME", help="One of the file's profiles.")
retries = click.option("--retries", type=click.IntRange(0), help="Attempts after a failure.")
timeout = click.option("--timeout", metavar="DURATION", help="For one attempt, such as 2h.")
