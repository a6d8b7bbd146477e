# Warm on working days, and asleep otherwise until a request comes. See docs/guides/service.md.
version: 1

pools:
  web:
    kind: service
    run: python3 -m http.server $PORT --bind $HOST --directory site
    listen: 127.0.0.1:8080
    readiness_probe: /
    uncounted: /healthz
    target_qps_per_replica: 4
    max_replicas: 8
    downscale_delay: 5m
    rules:
      - {type: cron, name: day, timezone: Europe/Paris, start: 30 8 * * 1-5, min_replicas: 2}
      - {type: cron, name: night, timezone: Europe/Paris, start: 0 19 * * 1-5, min_replicas: 0}
