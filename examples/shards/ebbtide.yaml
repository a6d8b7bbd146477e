# Tenants that share workers in three pretend zones. See docs/guides/shards.md.
version: 1

pools:
  consumers:
    kind: shards
    run: python consumer.py
    capacity: 5
    zones: [a, b, c]
    max_replicas: 9
    downscale_delay: 10s
    tenants:
      orders:
        config: {topic: orders}
        vreplicas: 2
        max_vreplicas: 12
        rules: [{type: event, name: lag, target: 100}]
