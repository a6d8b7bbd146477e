# A SkyPilot service file: warm on working days, and asleep otherwise until a request comes.
#
#   ebbtide up service.yaml
#   curl http://127.0.0.1:30001/
#   ebbtide plan service.yaml --at 2030-01-07T12:00+01:00 --set qps=21
#   ebbtide import service.yaml
service:
  readiness_probe: /health
  replica_policy:
    min_replicas: 0
    max_replicas: 8
    target_qps_per_replica: 4
    autoscaling_rules:
      - type: cron
        metadata: {timezone: Europe/Paris, start: 30 8 * * 1-5, min_replicas: 2}
      - type: cron
        metadata: {timezone: Europe/Paris, start: 0 19 * * 1-5, min_replicas: 0}

resources:
  cpus: 1+
  ports: 8081

envs:
  GREETING: Hello

run: python3 server.py --port $PORT
