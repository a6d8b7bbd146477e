version: 1

pools:
  sql:
    # Executors on one machine need a control port each, besides the $PORT that serves their data.
    run: ballista-executor -c 4 --bind-host $HOST --bind-port $PORT --bind-grpc-port $((PORT - 12000))
    max_replicas: 10
    rules:
      - {type: ballista, url: "http://127.0.0.1:50050", target: 4}
