# A dataframe with one stage on pretend GPUs. See docs/guides/dask.md.
version: 1
backend: ${BACKEND:-local}

profiles:
  gpu:
    executor:
      resources:
        gpu:
          amount: 1
          # Pretend GPUs. Without this line, the machine's real ones are used.
          discovery_script: [echo, '{"name": "gpu", "addresses": ["0", "1"]}']
    task: {resources: {gpu: 1}}

pools:
  etl:
    kind: dask
    image: ${IMAGE:-ebbtide}
    max_replicas: 4
    downscale_delay: 2s
    profiles: {default: {max_replicas: 2}, gpu: {max_replicas: 2}}
    # So that pods can be scheduled on nodes without GPUs. Remove it if yours have some.
    pod_template:
      spec:
        containers:
          - resources: {limits: {nvidia.com/gpu: null}, requests: {nvidia.com/gpu: null}}
