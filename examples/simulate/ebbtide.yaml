version: 1

pools:
  render:
    kind: service
    run: python -m http.server $PORT --bind $HOST   # A replay starts nothing.
    concurrency: 1
    min_replicas: 1
    max_replicas: 60
    target_wait: 10s
