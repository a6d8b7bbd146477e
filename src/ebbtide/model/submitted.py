"""What a submission gives back, and how to say that a key was known."""

from collections import Counter
from collections.abc import Iterable, Mapping

from ebbtide.support.text import listing

UNFINISHED_STATES = ("waiting", "pending", "running")
UNSUCCESSFUL = ("failed", "cancelled")
MAX_PARAMETERS = 32 * 1024
"""The names and values of a job's parameters may have this many characters together."""
MAX_SWEEP_RANGES = 1000
"""A task definition remembers its latest sweeps' jobs as at most this many ranges of ids."""


class Submitted(list[int]):
    """The jobs' ids, in order."""

    def __init__(self, ids: Iterable[int] = ()) -> None:
        super().__init__(ids)
        self.existing: dict[int, str] = {}
        """The state of each job whose key was known. It was not added, changed or run again."""


def size_of_parameters(parameters: Mapping[str, object]) -> int:
    return sum(len(name) + len(str(value)) + 1 for name, value in parameters.items())


def about_existing(states: Mapping[int, str]) -> str | None:
    if not states:
        return None
    unsuccessful = [str(id) for id, state in states.items() if state in UNSUCCESSFUL]
    if len(states) == 1:
        [(id, state)] = states.items()
        text = f"This key belongs to the earlier job {id} ({state}), so nothing new was submitted."
    else:
        counts = listing(f"{n} {state}" for state, n in sorted(Counter(states.values()).items()))
        text = (
            f"{len(states)} keys belong to earlier jobs ({counts}), which were not submitted anew."
        )
    if not unsuccessful:
        return f"{text} For a new run, use another key."
    in_bulk = "--project PROJECT" + " --cancelled" * ("cancelled" in states.values())
    which = " ".join(unsuccessful) if len(unsuccessful) <= 10 else in_bulk
    return f"{text} To run again, use 'ebbtide jobs retry {which}', or another key."
