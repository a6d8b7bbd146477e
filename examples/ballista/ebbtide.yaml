version: 1

pools:
  sql:
    # Executors on one machine need a control port each, besides the $PORT that serves their data.
    # With any clean-up interval, an executor deletes its files as it stops.
    run: >-
      ballista-executor -c 4 --bind-host $HOST --bind-port $PORT --bind-grpc-port $((PORT - 12000))
      --job-data-clean-up-interval-seconds 3600
    max_replicas: 10
    rules:
      - {type: ballista, url: "http://127.0.0.1:50050", target: 4}
