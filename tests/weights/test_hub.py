"""Downloads, from a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from support import levels_apart

from reground import Scene
from reground.formats.png import read_record
from reground.weights.hub import best_weights

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        name = path.split("/", 5)[-1]
        if "/team/model" not in path:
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
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(checkpoint):
    """Its U-Net has three copies, its VAE only an fp16 one, and the rest only .bin files."""
    for part in ("unet", "vae"):
        state = torch.load(checkpoint / part / "diffusion_pytorch_model.bin")
        save_file(
            {k: v.half() for k, v in state.items()}, checkpoint / part / "diffusion_pytorch_model.fp16.safetensors"
        )
    (checkpoint / "vae/diffusion_pytorch_model.bin").unlink()
    for copy in ("unet/diffusion_pytorch_model.non_ema.bin", "whole.ckpt"):
        shutil.copy(checkpoint / "unet/diffusion_pytorch_model.bin", checkpoint / copy)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {
            p.relative_to(checkpoint).as_posix(): p.read_bytes() for p in checkpoint.rglob("*") if p.is_file()
        }
        server.fetched = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def generate(hub, folder, arguments):
    """In a process of its own, since the Hub's client reads its address once."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(folder / "cache")}
    command = [sys.executable, "-m", "reground", "generate", *arguments.split()]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def test_one_copy_is_fetched_and_then_serves_offline(hub, gligen, tmp_path):
    run = generate(hub, tmp_path, "cat --model team/model --steps 2 --seed 0 --dtype float32 --device cpu")
    assert run.returncode == 0, run.stderr
    assert sorted(name for name in hub.fetched if not name.endswith((".json", ".txt"))) == [
        "safety_checker/pytorch_model.bin",
        "text_encoder/pytorch_model.bin",
        "unet/diffusion_pytorch_model.bin",
        "vae/diffusion_pytorch_model.fp16.safetensors",
    ]
    assert levels_apart(Image.open(tmp_path / "out.png"), gligen(Scene(prompt="cat"), steps=2, seed=0).image) <= 2
    assert read_record(tmp_path / "out.png").model.revision == COMMIT

    hub.shutdown()
    hub.server_close()
    run = generate(hub, tmp_path, "--scene out.png --model team/model --device cpu -o again.png")
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "again.png").read_bytes() == (tmp_path / "out.png").read_bytes()


def test_a_refused_download_names_the_model_the_cause_and_the_way_out(hub, tmp_path):
    run = generate(hub, tmp_path, "cat")
    assert run.returncode == 2
    for words in ("masterful/gligen-1-4-generation-text-box", "403", '"shapes"'):
        assert words in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "out.png").exists()


def test_every_shard_of_the_best_copy_is_kept():
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    assert best_weights(["pytorch_model.bin", *shards, "model.fp16.safetensors", "config.json"]) == shards
