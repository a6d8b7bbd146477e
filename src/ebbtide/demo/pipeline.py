"""The demo's Dask program. For each line that it reads, it runs once and prints its result."""

import sys
import time

import dask.bag
import distributed

from ebbtide.dask import Cluster, with_resources

_PARTS = 8


def run(seconds: float) -> int:
    """Reads on default workers, and scores on those that have a GPU."""

    def read(part: int) -> int:
        time.sleep(seconds)
        return part

    def score(part: int) -> int:
        time.sleep(seconds)
        return part * part

    parts = dask.bag.from_sequence(range(_PARTS), npartitions=_PARTS).map(read)  # type: ignore[no-untyped-call]
    # Repartition so that scoring is a separate stage, which starts when all reads are done.
    scored = parts.repartition(npartitions=1).repartition(npartitions=_PARTS).map(score)
    return int(with_resources(scored, "gpu").sum().compute())


if __name__ == "__main__":
    with Cluster.connect("etl") as cluster, distributed.Client(cluster):  # type: ignore[no-untyped-call]
        for line in sys.stdin:
            print(run(float(line)), flush=True)
