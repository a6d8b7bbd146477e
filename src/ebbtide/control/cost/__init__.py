"""Counting workers' time, and reporting what it has cost.

After each pass of its loop, a group shows its workers and their holds to its meter. `meters.py`
stores the counted time together with a checkpoint of the running workers, so the next controller
counts the remaining time exactly once. `report.py` reads the sums that `store/cost.py` keeps.
"""
