# Added to ebbtide.yaml where Dask is installed.
budget: {gpu: 2}

profiles:
  gpu:
    executor:
      cores: 1
      resources:
        gpu: {amount: 1, discovery_script: [echo, '{"name": "gpu", "addresses": ["0", "1"]}']}
    task: {resources: {gpu: 1}}
    price: 2.50

pools:
  etl:
    kind: dask
    price: 0.40
    max_replicas: 4
    downscale_delay: 3s
    profiles: {default: {max_replicas: 2}, gpu: {max_replicas: 2}}
