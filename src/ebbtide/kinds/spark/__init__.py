"""`kind: spark`: a standalone master, and a group of Spark workers for each shape of executor.

The master and each worker run under a small Python process that reports to the controller. The
controller tells each worker only whether to be open, which means registered with the master.
Closing a worker decommissions its executors.
"""
