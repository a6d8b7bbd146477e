"""How many inputs a property test tries. FUZZ=N makes it N times as many, and new ones."""

import os

from hypothesis import settings

TIMES = int(os.environ.get("FUZZ") or 1)


def examples(count):
    return settings(max_examples=count * TIMES)
