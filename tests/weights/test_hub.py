"""Downloads, from a stand-in for the Hub on loopback."""

import shutil
import subprocess
import sys

import pytest
import torch
from hub import COMMIT, environment, serving
from PIL import Image
from safetensors.torch import save_file
from support import levels_apart

from reground import Scene
from reground.formats.images import read_record
from reground.weights.hub import best_weights


@pytest.fixture
def hub(checkpoint):
    """Its U-Net has three copies, its VAE only an fp16 one, and the rest only .bin files. Two folders go unused."""
    for part in ("unet", "vae"):
        state = torch.load(checkpoint / part / "diffusion_pytorch_model.bin")
        save_file(
            {k: v.half() for k, v in state.items()}, checkpoint / part / "diffusion_pytorch_model.fp16.safetensors"
        )
    (checkpoint / "vae/diffusion_pytorch_model.bin").unlink()
    for copy in ("unet/diffusion_pytorch_model.non_ema.bin", "whole.ckpt"):
        shutil.copy(checkpoint / "unet/diffusion_pytorch_model.bin", checkpoint / copy)
    files = {p.relative_to(checkpoint).as_posix(): p.read_bytes() for p in checkpoint.rglob("*") if p.is_file()}
    with serving(files | {"vae_1_0/config.json": b"{}", "vae_decoder/config.json": b"{}"}) as server:
        yield server


def python(hub, folder, *arguments):
    options = {"cwd": folder, "env": environment(hub, folder / "cache"), "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *arguments], timeout=300, check=False, **options)


def generate(hub, folder, arguments):
    return python(hub, folder, "-m", "reground", "generate", *arguments.split())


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


def test_a_model_fetched_without_its_safety_checker_serves_while_the_hub_is_busy(hub, tmp_path):
    hub.files = {name: data for name, data in hub.files.items() if not name.startswith("vae_")}
    command = "cat --model team/model --steps 1 --device cpu --no-safety-checker --force"
    assert generate(hub, tmp_path, command).returncode == 0
    hub.refusal = 429
    run = generate(hub, tmp_path, command)
    assert run.returncode == 0, run.stderr


def test_a_refused_download_names_the_model_the_cause_and_the_way_out(hub, tmp_path):
    run = generate(hub, tmp_path, "cat")
    assert run.returncode == 2
    for words in ("masterful/gligen-1-4-generation-text-box", "403", '"shapes"'):
        assert words in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "out.png").exists()


FIND = """
import sys
from reground.weights.hub import find_file, find_folder
print(find_folder("team/model", None, ["unet"]).name, find_file("team/model/whole.ckpt").name)
find_folder("team/model", None, sys.argv[1:])
"""


def test_the_cache_serves_what_it_has_while_the_hub_refuses(hub, tmp_path):
    assert python(hub, tmp_path, "-c", FIND).returncode == 0
    hub.refusal = 429
    run = python(hub, tmp_path, "-c", FIND, "unet", "safety_checker")
    assert run.stdout == f"{COMMIT} whole.ckpt\n"
    for words in ("429", "turn the safety checker off", "cached copy lacks safety_checker"):
        assert words in run.stderr.rpartition("ModelError")[2]


def test_a_gated_model_says_how_to_get_in(hub, tmp_path):
    hub.gated = True
    errors = python(hub, tmp_path, "-c", FIND).stderr
    assert "Accept its licence at https://huggingface.co/team/model, then run `hf auth login`" in errors


def test_every_shard_of_the_best_copy_is_kept():
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    assert best_weights(["pytorch_model.bin", *shards, "model.fp16.safetensors", "config.json"]) == shards
