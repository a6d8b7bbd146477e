# A sweep of commands, run as batch jobs. See docs/guides/slurm.md.
version: 1
backend: slurm

profiles:
  small: {executor: {cores: 2, memory: 1g}}

pools:
  solvers:
    kind: jobs
    profile: small
    max_replicas: 4
    slurm: {time_limit: 30m}
