version: 1

pools:
  thumbnails:
    run: rq worker thumbnails --url "$REDIS_URL"
    env:
      REDIS_URL: &redis "${REDIS_URL:-redis://127.0.0.1:6379}"
    max_replicas: 8
    downscale_delay: 5s
    # It runs only while a worker is idle. An idle RQ worker can take a minute to exit.
    stop_timeout: 5s
    rules:
      - {type: rq, url: *redis, queue: thumbnails, target: 10}
