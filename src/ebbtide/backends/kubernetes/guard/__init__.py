"""The guard: admission webhooks that turn anybody's removal of a pool's pod into a drain.

`server/guard.py` receives the API server's call, and `admission.py` finds the fleet with the pod.
`removals.py` shows the request as `Instance.removal`, so the step drains the worker. The deletion
is allowed if the step lets the worker stop and the request's grace period is long enough. Otherwise
it is refused, and the fleet deletes the pod after the drain. The guard never detaches a pod from
its owner, so a crash of the controller cannot leave a pod stranded.
"""
