# pip install grpcio grpcio-health-checking
# ebbtide up
# python client.py
pools:
  greeter:
    kind: service
    run: python server.py
    listen: 127.0.0.1:50051
    protocol: http2
    readiness_probe: {grpc: true}
    target_concurrency: 10
    max_replicas: 4
    downscale_delay: 30s
