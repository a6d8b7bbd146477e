# ebbtide up
# ebbtide spark etl -- python pipeline.py
pools:
  etl:
    kind: spark
    max_replicas: 3
    downscale_delay: 5s
