"""The studio on a free loopback port, with a scripted language model."""

import json
import socket
import threading
from contextlib import contextmanager

import uvicorn

from reground import Planner
from reground.studio.app import create_app


class ScriptedChat:
    """Lays out one green ring, and as an edit moves region 1. It thinks for as long as `answering` is clear."""

    name = "scripted"

    def __init__(self):
        self.asked, self.answering, self.stopped = threading.Event(), threading.Event(), threading.Event()
        self.reset()

    def reset(self):
        self.layout = "green ring: (20, 100, 220, 300)"
        self.operations = [{"op": "move", "region": 1, "box": [300, 100, 500, 300]}]
        self.asked.clear()
        self.stopped.clear()
        self.answering.set()

    def __call__(self, messages, schema, check):
        self.asked.set()
        try:
            while not self.answering.wait(0.05):
                check()
        except Exception:
            self.stopped.set()
            raise
        return json.dumps({"operations": self.operations}) if "operations" in schema["properties"] else self.layout


@contextmanager
def serving(pipeline, history, chat=None, **options):
    app = create_app(pipeline, history, lambda: Planner(chat or ScriptedChat()), **options)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
