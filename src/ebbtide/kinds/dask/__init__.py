"""The `dask` kind: a group of Dask workers for each profile, and their scheduler.

The controller's side begins at `kind`, the scheduler's at `plugin`, and a worker's at `worker`.
Only `internals` relies on what Dask does not document.
"""
