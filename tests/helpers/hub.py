"""A stand-in for the Hugging Face Hub on loopback. It has one repository, team/model."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        name = path.split("/", 5)[-1]
        if self.server.refusal:
            status, body = self.server.refusal, b""
        elif "/team/model" not in path or (self.server.gated and "/resolve/" in path):
            status, body = 403, b""
        elif "/tree/" in path:
            entries = [{"type": "file", "path": n, "size": len(data), "oid": "0" * 40} for n, data in files.items()]
            status, body = 200, json.dumps(entries).encode()
        elif path.startswith("/api/models/"):
            listing = {"id": "team/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            status, body = 200, json.dumps(listing).encode()
        else:
            status, body = (200, files[name]) if name in files else (404, b"")
            if self.command == "GET":
                self.server.fetched.append(name)
        self.send_response(status)
        if self.server.gated and status == 403:
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(files):
    """The server, for `files` by their names. It lists what was `fetched`. Set `gated`, or a status as `refusal`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.fetched, server.gated, server.refusal = files, [], False, None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def environment(server, cache):
    """For a new process, since the Hub's client reads its address once."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return kept | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(cache)}
