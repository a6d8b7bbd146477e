"""Running a worker as a process, for the local backend and for the launcher on a cluster's node.

A launcher runs beside every worker, so nothing here may import more than psutil.
"""
