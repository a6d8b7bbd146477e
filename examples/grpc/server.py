"""A gRPC server with all four sorts of call. Its messages are plain bytes, so it needs no stubs."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2_grpc

GREETING = os.environ.get("GREETING", "Hello").encode()


def greet(name, context):
    if not name:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "there is nobody to greet")
    context.set_trailing_metadata([("pid", str(os.getpid()))])
    return GREETING + b", " + name


def spell(word, context):
    for letter in word.decode():
        yield letter.encode()


def join(words, context):
    return b" ".join(words)


def chat(names, context):
    for name in names:
        yield GREETING + b", " + name


server = grpc.server(ThreadPoolExecutor(32))
methods = {
    "Greet": grpc.unary_unary_rpc_method_handler(greet),
    "Spell": grpc.unary_stream_rpc_method_handler(spell),
    "Join": grpc.stream_unary_rpc_method_handler(join),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("demo.Greeter", methods)])
health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
server.add_insecure_port(f"{os.environ['HOST']}:{os.environ['PORT']}")
server.start()
server.wait_for_termination()
