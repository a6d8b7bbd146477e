version: 1
budget: {cores: 24, memory: 12g}

profiles:
  small: {executor: {cores: 1, memory: 256m, memory_overhead: 0}, price: 0.40}

pools:
  thumbnails:
    run: 'exec "$PYTHON" -m ebbtide.demo.worker queue'
    env: {PYTHON: "${EBBTIDE_DEMO_PYTHON}"}
    profile: small
    max_replicas: 8
    downscale_delay: 2s
    rules:
      - {type: event, name: waiting, target: 3}

  api:
    kind: service
    run: 'exec "$PYTHON" -m ebbtide.demo.worker service'
    env: {PYTHON: "${EBBTIDE_DEMO_PYTHON}"}
    profile: small
    listen: 127.0.0.1:0
    max_replicas: 5
    target_wait: 1s
    concurrency: 2
    rules:
      - {type: cron, name: office-hours, start: 0 9 * * 1-5, end: 0 17 * * 1-5, min_replicas: 1}

  solvers:
    kind: jobs
    env: {TMPDIR: "${EBBTIDE_DEMO_TEMPORARY}"}
    profile: small
    max_replicas: 4
    downscale_delay: 1s

  consumers:
    kind: shards
    run: 'exec "$PYTHON" -m ebbtide.demo.worker shards'
    env: {PYTHON: "${EBBTIDE_DEMO_PYTHON}"}
    profile: small
    capacity: 6
    zones: [east, north, west]
    max_replicas: 6
    downscale_delay: 2s
    tenants:
      audit: {vreplicas: 1}
      billing: {vreplicas: 3}
      search: {vreplicas: 2}
      orders:
        vreplicas: 3
        max_vreplicas: 12
        downscale_delay: 2s
        rules: [{type: event, name: orders-lag, target: 100}]
      clicks:
        max_vreplicas: 9
        downscale_delay: 2s
        rules: [{type: event, name: clicks-lag, target: 100}]
