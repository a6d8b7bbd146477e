# A sweep of commands. See docs/guides/jobs.md.
version: 1

pools:
  solvers:
    kind: jobs
    max_replicas: 4
