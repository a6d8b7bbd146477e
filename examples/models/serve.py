"""Stands in for a model's server. It answers OpenAI's chat completions by repeating the prompt."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        words = [request["messages"][-1]["content"], ", says ", os.environ["SIGNATURE"]]
        head = {"id": str(os.getpid()), "created": 0, "model": request["model"]}
        self.send_response(200)
        if request.get("stream"):
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for word in words:
                chunk = {**head, "choices": [{"index": 0, "delta": {"content": word}}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            self.wfile.write(b"data: [DONE]\n\n")
        else:
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            message = {"role": "assistant", "content": "".join(words)}
            reply = {**head, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
            self.wfile.write(json.dumps(reply).encode())


ThreadingHTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Completions).serve_forever()
