# Every key that a pool of workers can have.
version: 1
backend: local

x-defaults: &defaults
  max_replicas: 20
  downscale_delay: 30s

profiles:
  gpu:
    executor: {cores: 2, memory: 6g, resources: {gpu: {amount: 1, discovery_script: ./gpus.sh}}}
    task: {cpus: 1, resources: {gpu: 0.5}}
  licensed:
    executor: {cores: 0.5, memory: 512m, memory_overhead: 128m, resources: {solver: 2}}

pools:
  thumbnails:
    <<: *defaults
    run: rq worker thumbnails --url "${REDIS_URL}"
    env:
      REDIS_URL: ${REDIS_URL:-redis://127.0.0.1:6379/2}
      GREETING: "Grüße"
    rules:
      - {type: rq, url: "${REDIS_URL:-redis://127.0.0.1:6379/2}", queue: thumbnails, target: 5}
      - {type: event, name: uploads, target: 10, fallback: 2, ttl: 5m}
      - {type: cron, timezone: Europe/Berlin, start: 0 9 * * 1-5, end: 0 17 * * 1-5, min_replicas: 2}

  render:
    kind: workers
    backend: local
    run: [python, render.py, --quality, 90]
    workdir: jobs
    profile: gpu
    readiness_probe:
      path: /ready
      headers: {Accept: application/json}
      post_data: {warm: true, sizes: [1, 2.5], label: "7"}
      deadline: 2m
    busy_probe: /busy
    min_replicas: 1
    max_replicas: 4
    spare_replicas: 1
    upscale_delay: 250ms
    downscale_delay: 1h30m
    max_upscale_step: 2
    max_downscale_step: 1
    step_interval: 15
    drain_order: oldest
    drain_timeout: 1h
    stop_timeout: 30s
    finishes_on_sigterm: true
    max_surge: 0
    rules:
      - type: redis
        key: [frames, retries]
        target: 2.5
      - type: command
        run: ls spool | wc -l
        target: 100
      - {type: cron, start: "0 22 * * *", max_replicas: 0}
      - {type: cron, start: "0 6 * * *", min_replicas: 1}
