"""Prints trace.csv: an hour in which traffic swells and ebbs, with two bursts."""

import math
import random
from datetime import UTC, datetime, timedelta

START = datetime(2030, 1, 7, 9, tzinfo=UTC)
HOUR = 3600
BURSTS = (900, 2700)
PEAK = 2.0


def rate(seconds):
    swell = 0.25 + 1.0 * math.sin(math.pi * seconds / HOUR) ** 2
    return swell + sum(0.75 * math.exp(-(((seconds - at) / 60) ** 2)) for at in BURSTS)


def main():
    chance, seconds = random.Random(1), 0.0
    print("timestamp,duration")
    while (seconds := seconds + chance.expovariate(PEAK)) < HOUR:
        if chance.random() < rate(seconds) / PEAK:
            time = (START + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")
            print(f"{time.replace('+00:00', 'Z')},{chance.lognormvariate(2.5, 0.6):.1f}")


if __name__ == "__main__":
    main()
