"""Running the stages of a Dask program on workers with different profiles."""

from ebbtide.model.plugins import Extra

# Importing `link` checks for cryptography, and for a release of Dask that fits.
Extra("ebbtide.kinds.dask.link", "dask").load("ebbtide.dask")

from ebbtide.dask._cluster import Cluster  # noqa: E402
from ebbtide.dask._profiles import task_resources, with_resources  # noqa: E402

__all__ = ["Cluster", "task_resources", "with_resources"]
