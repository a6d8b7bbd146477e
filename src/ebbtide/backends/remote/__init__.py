"""What the backends have in common whose workers are processes on a scheduler's nodes.

The scheduler runs a launcher, and the launcher runs the worker once the controller has agreed.
Signals, probes' commands and exits go over the launcher's own connection to the controller. So a
backend supplies only a `Scheduler`, which submits, lists and cancels.
"""
