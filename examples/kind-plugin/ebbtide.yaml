version: 1
pools:
  classroom:
    kind: seats
    run: sleep 600
    seats_per_worker: 10
    max_replicas: 4
    downscale_delay: 1s
