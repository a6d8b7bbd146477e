"""How long to wait before trying again."""


def retry_delay(failures: int, first: float, longest: float) -> float:
    """Returns `first` after one failure, and doubles it with each further one, up to `longest`."""
    # The exponent is capped because a float overflows after about a thousand doublings.
    return min(first * 2.0 ** min(failures - 1, 64), longest)
