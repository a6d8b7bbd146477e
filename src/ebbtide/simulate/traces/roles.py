"""Which column is the time, the duration or the count."""

import re
from collections.abc import Callable, Sequence

from ebbtide.simulate.traces.names import LOWEST, UNIT_OF, names_end, names_start, role_of, words_of
from ebbtide.simulate.traces.numbers import is_amount, is_missing, is_number
from ebbtide.simulate.traces.times import is_date, is_time_of_day
from ebbtide.simulate.traces.values import Hints, Table
from ebbtide.support.tables import Unreadable
from ebbtide.support.text import listing, quoted, suggest

AMOUNTS = ("count", "rate", "total")
VALUES = ("value", "values", "n", "y", "total", "sum")
_LABELS = {"id", "status", "code", "port", "pid"}
_FORMATTED_RATE = re.compile(r"\s*[0-9][0-9.,]* ?[kKM]? ?(?:(?:req|ops|c)/[sm]|reqps|rps|ops)\s*")

# None is a role that is known to have no column.
Roles = dict[str, str | None]


def assign(table: Table, hints: Hints) -> Roles:
    """The roles that flags, the format and names settle, in that order. The time is among them."""
    roles = {role: _find(table, role, name) for role, name in hints.columns.items()}
    if sum(bool(roles.get(role)) for role in AMOUNTS) > 1:
        raise Unreadable("give --column for only one of count, rate and total")

    def is_open(role: str) -> bool:
        return role not in roles and not (role in AMOUNTS and roles.keys() & set(AMOUNTS))

    for role, name in table.roles.items():
        if is_open(role) and name not in roles.values():
            roles[role] = _find(table, role, name)
    for role in ("time", "duration", "count", "rate", "period"):
        if is_open(role) and (found := _by_name(table, role, roles)):
            roles[role] = found
    for name, cells in table.sample.items() if is_open("rate") else ():
        if _mostly(cells, lambda cell: bool(_FORMATTED_RATE.fullmatch(cell))):
            raise Unreadable(
                f"{label(table, name)} has rates that are formatted for display; export bare "
                f"numbers, and give {flag('rate', name)}"
            )
    if "time" not in roles:
        roles["time"] = _by_content(table, roles)
    if roles["time"] is None:
        raise Unreadable("a trace needs its times; name their column with --column time=NAME")
    return roles


def time_columns(table: Table, name: str) -> list[str]:
    """The time's column, or two if the date and the time of day are apart."""
    clocks = [each for each in table.sample if _mostly(table.sample[each], is_time_of_day)]
    days = [
        each
        for each, cells in table.sample.items()
        if _mostly(cells, lambda cell: is_date(cell) and ":" not in cell)
    ]
    if name in clocks and days:
        return [days[0], name]
    order = list(table.sample)
    following = order[order.index(name) + 1 :][:1]
    return [name, *following] if name in days and set(following) & set(clocks) else [name]


def start_and_end(table: Table, time: str) -> list[str]:
    """Two columns of times between which each row's work was done, or none."""
    dates = _dates(table, {})
    ends = [name for name in dates if names_end(name) and name != time]
    starts = [name for name in dates if names_start(name)]
    if len(ends) != 1 or len(starts) != 1 or starts == ends:
        return []
    pair = [*starts, *ends]
    return pair if all(time_columns(table, name) == [name] for name in pair) else []


def spare(table: Table, taken: Sequence[str | None]) -> list[str]:
    """The columns of numbers that have no role. Row numbers and labels are not among them."""
    return [
        name
        for name, cells in table.sample.items()
        if name not in taken
        and (name.lower() in VALUES or _mostly(cells, is_amount))
        and not _is_index(table, name)
        and not _LABELS.intersection(words_of(name)[-1:])
    ]


def label(table: Table, name: str) -> str:
    return quoted(name) if table.named else f"column {name}"


def flag(role: str, name: str) -> str:
    plain = name.replace("_", "").replace(".", "").isalnum() and len(name) < 60
    return f"--column {role}={name if plain else quoted(name)}"


def _find(table: Table, role: str, name: str) -> str | None:
    names = list(table.sample)
    for each in sorted(names, key=lambda each: each != name):
        if each.casefold() == name.casefold():
            return each
    if name == "none":
        return None
    if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    raise Unreadable(f"it has no column {quoted(name)} for the {role}; {suggest(name, names)}")


def _by_name(table: Table, role: str, roles: Roles) -> str | None:
    ranks: dict[int, list[str]] = {}
    has_range = any("max" in words_of(name) for name in table.sample)
    for name, cells in table.sample.items():
        found = role_of(name) or role_of(name.rpartition(".")[2])
        if not found or found[0] != role or name in roles.values():
            continue
        # Skip lookalikes, such as `duration_min` beside a maximum, or `connection_requests`.
        if has_range and "min" in words_of(name):
            continue
        if table.is_log and role == "count" and found[1] == LOWEST:
            continue
        # `service` may hold names, and `request_time` dates. Other faults are for the line's error.
        if role != "time" and not any(map(is_amount, cells)) and (found[1] or name != role):
            continue
        # A report's `period` says when, and not for how long.
        if role == "period" and _are_moments(cells, has_time="time" in roles):
            continue
        rank = found[1] + 10 * ("." in name and not role_of(name))
        if role == "time" and not any(map(is_date, cells)) and not _mostly(cells, _is_epoch):
            rank += 20
        ranks.setdefault(rank, []).append(name)
    best = ranks[min(ranks)] if ranks else []
    if role == "time" and best and min(ranks) >= 20 and _dates(table, roles):
        # Beside a column of dates, small numbers under `time` say how long it took.
        return None
    return _only(table, role, best) if best else None


def _by_content(table: Table, roles: Roles) -> str:
    if dates := _dates(table, roles):
        if not table.named or time_columns(table, dates[0]) == dates:
            return dates[0]
        return _only(table, "time", dates)
    numeric = spare(table, list(roles.values()))
    if not table.named and "1" not in roles.values() and "1" in table.sample:
        return "1"
    if len(table.sample) == 1:
        return next(iter(table.sample))
    first = next(iter(table.sample), "")
    if first.lower() in UNIT_OF and first not in roles.values() and roles.keys() & set(AMOUNTS):
        return first  # As in `minute,requests`.
    if len(numeric) == 1 and roles:
        return numeric[0]
    names = listing(map(quoted, table.sample)) or "none"
    raise Unreadable(
        f"it is unclear which column has the times (it has {names}); "
        "name it with --column time=NAME"
    )


def _dates(table: Table, roles: Roles) -> list[str]:
    free = {name: cells for name, cells in table.sample.items() if name not in roles.values()}
    dates = [name for name, cells in free.items() if _mostly(cells, is_date)]
    return dates or [name for name, cells in free.items() if _mostly(cells, _is_epoch)]


def _only(table: Table, role: str, names: Sequence[str]) -> str:
    if len(names) > 1:
        raise Unreadable(
            f"it is unclear whether {label(table, names[0])} or {label(table, names[1])} is the "
            f"{role}; say so with {flag(role, names[0])} or {flag(role, names[1])}"
        )
    return names[0]


def _are_moments(cells: Sequence[str], *, has_time: bool) -> bool:
    """`0:05:00` may be a time of day or a length. Beside another time it is a length."""
    if has_time and _mostly(cells, is_time_of_day):
        return False
    return _mostly(cells, is_date) or _mostly(cells, _is_epoch)


def _is_epoch(cell: str) -> bool:
    digits = cell.strip().replace(",", ".").partition(".")[0]
    return is_number(cell) and len(digits) in (10, 13, 16, 19) and digits[0] in "12"


def _is_index(table: Table, name: str) -> bool:
    cells = [cell.strip() for cell in table.sample[name][:20]]
    counting = any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))
    return table.named and counting and name == next(iter(table.sample))


def _mostly(cells: Sequence[str], test: Callable[[str], bool]) -> bool:
    given = [cell for cell in cells if not is_missing(cell)][:20]
    return 2 * sum(map(test, given)) > len(given)
