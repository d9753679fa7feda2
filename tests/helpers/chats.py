"""Language models for tests: one with scripted replies, and a stand-in server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply(*relations, counts=(), **boxes):
    objects = [{"name": name, "count": dict(counts).get(name, len(its)), "boxes": its} for name, its in boxes.items()]
    stated = [dict(zip(("subject", "relation", "object"), relation, strict=True)) for relation in relations]
    return json.dumps({"objects": objects, "relations": stated})


class Scripted:
    name = "scripted"

    def __init__(self, *replies):
        self.replies, self.questions = iter(replies), []

    def __call__(self, messages, schema, check):
        self.questions.append(messages[-1]["content"])
        return next(self.replies)


class StandIn(BaseHTTPRequestHandler):
    """The requested model's name says how to behave, unless `server.modes` has a mode for the prompt."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.headers, request))
        mode = self.server.modes.get(request["messages"][-1]["content"], request["model"])
        text = "No." if "hopeless" in json.dumps(request) else reply(circle=[(60, 60, 260, 260)])
        musing = reply(square=[(0, 0, 99, 99)])
        content = {
            "captions": "a shiny thing at dusk",
            "thought": f'<thought>{{"objects": [perhaps {musing}</thought>{text}',
            "parts": [{"type": "thinking", "thinking": musing}, *({"type": "text", "text": part} for part in text)],
        }.get(mode, text)
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": content}}
        choice |= {"cut": {"finish_reason": "length"}, "refusal": {"message": {"refusal": "I will not"}}}.get(mode, {})
        status = int(mode) if mode.isdigit() else 200
        if mode.startswith("no-schemas") and "response_format" in request:
            status = int(mode[-3:])
        if mode == "proxy" and "User-Agent" not in self.headers:
            status = 403
        body = json.dumps({"choices": [choice]} if status == 200 else {"error": self.headers["Authorization"]}).encode()
        body = {"page": b"<html>", "empty": b"{}"}.get(mode, body)
        self.send_response(status)
        headers = {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Retry-After-Ms": 1,
            "Location": "/elsewhere",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        while mode == "trickle" and body and not self.server.closing.wait(0.1):
            self.wfile.write(body[:1])
            body = body[1:]
        self.wfile.write(body[:10] if mode == "hang-up" else body)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.seen, server.modes, server.closing, server.handle_error = [], {}, threading.Event(), lambda *_: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.flags = ("--llm-url", server.url, "--llm")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
