# A sweep of commands, run in YARN containers. See docs/guides/yarn.md.
version: 1
backend: yarn

profiles:
  small: {executor: {cores: 2, memory: 1g}}

pools:
  solvers:
    kind: jobs
    profile: small
    max_replicas: 4
    yarn: {url: "${YARN_URL}", queue: default, files: [lift.py]}
