"""The `jobs` kind: a durable queue of commands, whose jobs are the demand and the holds.

A job takes this path:

1. `queries/adding.py` stores it, and `queries/linking.py` stores what it waits for.
2. `router.py` gives its task definition to a group. The group's demand is its pending and running
   jobs, and those that `lookahead.py` expects to be ready soon.
3. `dispatch.py` stores an evaluator's results and claims its next jobs in one commit.
4. In that commit, `queries/dependencies.py` releases or blocks the jobs that waited for them.
"""
