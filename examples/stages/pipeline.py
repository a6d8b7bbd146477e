"""Reads and shuffles orders on default workers, scores them on GPU workers, and sums them up."""

import io

import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd

from ebbtide.dask import Cluster, task_resources, with_resources

DAYS = 12


def read_day(day: int) -> pd.DataFrame:
    """One day's CSV file. It is made up here, so that pods need no shared storage."""
    random = np.random.default_rng(day)
    customers, cents = random.integers(500, size=5000), random.integers(100, 20_000, size=5000)
    rows = "".join(f"{day},{who},{paid}\n" for who, paid in zip(customers, cents, strict=True))
    return pd.read_csv(io.StringIO(f"day,customer,cents\n{rows}"))


def score(orders: pd.DataFrame) -> pd.DataFrame:
    """How unusual each order is for its customer, all of whose orders must be at hand."""
    by_customer = orders.groupby("customer")["cents"]
    unusual = (orders["cents"] - by_customer.transform("mean")) / by_customer.transform("std")
    return orders.assign(score=unusual.abs())


def score_on_gpu(orders: pd.DataFrame) -> pd.DataFrame:
    [device] = task_resources()["gpu"].addresses
    print(f"scoring {len(orders)} orders on GPU {device}")
    return score(orders)


def main() -> None:
    sample = read_day(0)[:0]
    with Cluster.connect("etl") as cluster, distributed.Client(cluster):
        orders = dd.from_map(read_day, range(DAYS), meta=sample)
        by_customer = orders.shuffle("customer", npartitions=4)
        scored = by_customer.map_partitions(score_on_gpu, meta=score(sample))
        result = with_resources(scored, "gpu").groupby("day")["score"].mean().compute()

    everything = pd.concat(map(read_day, range(DAYS)), ignore_index=True)
    pd.testing.assert_series_equal(
        result.sort_index(), score(everything).groupby("day")["score"].mean()
    )
    print(result.sort_index().to_string())
    print("The same as with plain pandas.")


if __name__ == "__main__":
    main()
