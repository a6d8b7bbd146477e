version: 1
pools:
  printers:
    run: sleep 600
    max_replicas: 4
    downscale_delay: 1s
    rules:
      - {type: spool, directory: inbox, target: 2, interval: 250ms}
