"""What the `Cluster` classes for Dask and Spark share: a pool that a program starts or joins."""
