version: 1

pools:
  demo:
    run: '"$PYTHON" -m ebbtide.demo.worker'
    env: {PYTHON: "${EBBTIDE_DEMO_PYTHON}"}
    max_replicas: 8
    downscale_delay: 1s
    rules:
      - {type: event, name: tasks, target: 5}
