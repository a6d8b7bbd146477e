"""What `backup` and `restore` share."""

from collections.abc import Mapping

from ebbtide.support.text import plural


def summary(rows: Mapping[str, int]) -> str:
    pools, jobs = plural(rows.get("pools", 0), "pool"), plural(rows.get("jobs", 0), "job")
    return f"{pools} and {jobs}, in {plural(sum(rows.values()), 'row')}"
