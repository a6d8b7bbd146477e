# A directory as a queue. See docs/guides/workers.md.
version: 1

pools:
  printers:
    run: python worker.py
    max_replicas: 4
    downscale_delay: 2s
    rules:
      - {type: object_storage, name: inbox, url: inbox, target: 2}
