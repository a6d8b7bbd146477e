"""What the kinds for Dask and Spark share: a coordinator, and a group for each profile."""
