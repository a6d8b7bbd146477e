"""HTTP/2 and gRPC, towards clients and towards workers. The h2 library reads and writes frames."""
