"""Running PySpark programs on workers that start and stop with their stages."""

from ebbtide.spark._cluster import Cluster

__all__ = ["Cluster"]
