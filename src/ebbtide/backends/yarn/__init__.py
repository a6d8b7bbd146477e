"""The `yarn` backend: workers are containers of one YARN application.

YARN leaves a container only 250 ms between SIGTERM and SIGKILL, so a worker is asked to stop
through its launcher, and not by releasing its container.
"""
