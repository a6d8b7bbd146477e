"""Makes one call of each sort. The first wakes the pool."""

import grpc

with grpc.insecure_channel("127.0.0.1:50051") as channel:
    names = [b"Ada", b"Grace"]
    print(channel.unary_unary("/demo.Greeter/Greet")(b"Ada", timeout=60))
    print(list(channel.unary_stream("/demo.Greeter/Spell")(b"Ada")))
    print(channel.stream_unary("/demo.Greeter/Join")(iter(names)))
    print(list(channel.stream_stream("/demo.Greeter/Chat")(iter(names))))
