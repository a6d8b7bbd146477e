# ebbtide up
# curl 127.0.0.1:8080/v1/models
# curl 127.0.0.1:8080/v1/chat/completions -d '{"model": "small", "messages": [{"content": "Hi"}]}'
pools:
  small:
    kind: service
    run: python serve.py
    env: {SIGNATURE: the small model}
    route: {path: /v1, model: small}
    affinity: {prompt_prefix: 256}
    target_concurrency: 4
    max_replicas: 4
    downscale_delay: 30s
  large:
    kind: service
    run: python serve.py
    env: {SIGNATURE: the large model}
    route: {path: /v1, model: large}
    max_replicas: 1
    downscale_delay: 30s
