"""Answers every GET with a greeting and the number of its replica."""

import argparse
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        replica = os.environ["SKYPILOT_SERVE_REPLICA_ID"]
        body = f"{os.environ['GREETING']} from replica {replica}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
address = os.environ.get("HOST", "0.0.0.0"), parser.parse_args().port
ThreadingHTTPServer(address, Greeter).serve_forever()
