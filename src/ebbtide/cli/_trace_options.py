"""The flags that settle what a trace leaves unclear. Each is a field of `Hints`."""

from collections.abc import Callable, Sequence
from datetime import tzinfo

import click

from ebbtide.cli._options import duration_option, parse_time, parsed
from ebbtide.support.text import listing, quoted, suggest


def parse_amount(text: str) -> float:
    from ebbtide.model.units import parse_number

    if (value := parse_number(text)) > 1e9:
        raise ValueError("is too large; write at most 1e9")
    return value


def _columns(pairs: Sequence[str]) -> dict[str, str]:
    from ebbtide.simulate.traces.values import ROLES

    columns = {}
    for pair in pairs:
        role, _, name = (part.strip() for part in pair.partition("="))
        if not name:
            raise ValueError(f"{quoted(pair)} is not ROLE=NAME, such as duration=latency")
        if role not in ROLES:
            raise ValueError(f"there is no role {quoted(role)}; {suggest(role, ROLES)}")
        columns[role] = name
    return columns


def _time_format(text: str) -> str:
    from ebbtide.simulate.traces.times import FORMATS

    if text not in FORMATS and "%" not in text:
        raise ValueError(f"write a pattern such as '%d.%m.%Y %H:%M', or {listing(FORMATS, 20)}")
    return text


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(
            f"{quoted(name)} is not a time zone; write one such as Europe/Berlin"
        ) from None


_OPTIONS = (
    duration_option("--service-time", help="How long a request takes, where the trace has none."),
    click.option(
        "--since", metavar="ISO-TIME", callback=parsed(parse_time), help="Skip earlier rows."
    ),
    click.option(
        "--until", metavar="ISO-TIME", callback=parsed(parse_time), help="Skip from then on."
    ),
    click.option(
        "--scale",
        metavar="FACTOR",
        default="1",
        callback=parsed(parse_amount),
        help="Multiplies counts.",
    ),
    click.option(
        "--column",
        "columns",
        metavar="ROLE=NAME",
        multiple=True,
        callback=parsed(_columns),
        help="The name or number of the time, duration, count, rate, total or period; or 'none'.",
    ),
    click.option(
        "--time-format",
        metavar="FORMAT",
        callback=parsed(_time_format),
        help="A unit such as ms, day-first, month-first, excel, or a strptime pattern.",
    ),
    click.option(
        "--timezone",
        metavar="ZONE",
        callback=parsed(_zone),
        help="The zone of times without an offset. By default UTC.",
    ),
    click.option(
        "--duration-unit",
        type=click.Choice(["h", "m", "s", "ms", "us", "ns"]),
        help="The unit of the durations in the trace.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        callback=parsed({"point": ".", "comma": ","}.get),
        help="The decimal mark.",
    ),
    duration_option("--period", help="The time that each row's count covers."),
)


def hints(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
