"""The studio on a free loopback port, with a language model that always gives the same answers."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from reground import Planner
from reground.studio.app import create_app


class ScriptedChat:
    name = "scripted"

    def __call__(self, messages, schema, check=None):
        left = 300 if "move" in messages[-1]["content"] else 20
        return f"green ring: ({left}, 100, {left + 200}, 300)"


@contextmanager
def serving(pipeline, history, **options):
    app = create_app(pipeline, history, lambda: Planner(ScriptedChat()), **options)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
