import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from pretend_ray import PretendRay
from ray_cluster import two_nodes
from support import DATA, edit_json, levels_apart

from reground import InputError, Pipeline
from reground.backbones.unet import attaching, loading, resolving
from reground.backbones.unet.grounding import is_grounding_weight
from reground.runs.cluster import _share_out

NODES = [{"Alive": True, "Resources": {"CPU": 8, "GPU": 2}}] * 2

DRIVER = """
import sys
from pathlib import Path
from reground.backbones import loading
from reground.runs.loader import Loader
from reground.runs.runner import Runner
from reground.spec.source import ModelSource

class Idle:
    def __init__(self, pipeline, config, batch_size):
        self.pipeline = pipeline

loading.load_model = None
with Runner(ray=sys.argv[1]).pool(Idle, None, Loader(ModelSource(model=sys.argv[2]), "cpu", False)) as pool:
    print(*pool.ask(lambda worker: (worker.pipeline.model.device, worker.pipeline.model.safety_check)))
    with Path(sys.argv[2], "unet/config.json").open("a") as config:
        config.write(" ")
    pool.ask(print)
"""


@pytest.fixture
def ungrounded(checkpoint, monkeypatch):
    """The tiny GLIGEN without its grounding layers, which it then borrows as SD 1.x does."""
    weights = checkpoint / "unet/diffusion_pytorch_model.bin"
    torch.save({key: tensor for key, tensor in torch.load(weights).items() if not is_grounding_weight(key)}, weights)
    edit_json(checkpoint / "unet/config.json", attention_type="default")
    monkeypatch.setattr(attaching, "is_sd1", lambda unet: True)
    for module in (loading, resolving):
        monkeypatch.setattr(module, "DEFAULT_GROUNDING", str(DATA / "gligen-2023"))
    return checkpoint


def test_the_device_decides_what_an_actor_takes():
    assert _share_out(NODES, None, None) == _share_out(NODES, None, "cuda") == (4, {"num_gpus": 1})
    assert _share_out(NODES, None, "cpu") == (2, {"num_cpus": 8})
    with pytest.raises(InputError, match="cuda:1"):
        _share_out(NODES, None, "cuda:1")


def test_the_driver_loads_no_model_and_its_device_reaches_the_actors(reground, monkeypatch):
    def record(pipeline, *arguments, real=Pipeline.__init__):
        loaded_on_node.append(ray.on_node)
        real(pipeline, *arguments)

    ray, loaded_on_node = PretendRay(monkeypatch, CPU=2, GPU=1), []
    monkeypatch.setattr(Pipeline, "__init__", record)
    Path("a.jsonl").write_text('{"prompt": "snow"}')
    flags = ("--model", "shapes", "--steps", 1, "--no-verify", "--attempts", 1, "--ray", "auto", "--device", "cpu")
    assert reground("dataset", "a.jsonl", *flags)[0] == 0
    assert set(loaded_on_node) == {True}
    assert {name for resources in ray.taken for name in resources} == {"num_cpus"}


def test_actors_use_borrowed_grounding_layers_as_one_process_does(reground, monkeypatch, ungrounded):
    """Only for scenes with boxes."""
    PretendRay(monkeypatch, CPU=2)
    Path("a.jsonl").write_text(
        '{"prompt": "a cat"}\n{"prompt": "a cat", "regions": [{"phrase": "cat", "box": [0, 0, 1, 1]}]}'
    )
    command = ("dataset", "a.jsonl", "--model", ungrounded, "--steps", 2, "--no-verify", "--attempts", 1)
    command += ("--device", "cpu", "--dtype", "float32", "--no-safety-checker")
    assert reground(*command, "-o", "here")[0] == reground(*command, "-o", "there", "--ray", "auto")[0] == 0
    for name in ("000000.png", "000001.png"):
        assert levels_apart(Image.open(f"here/images/{name}"), Image.open(f"there/images/{name}")) <= 2


@pytest.mark.slow
def test_only_nodes_load_the_model_and_they_refuse_other_weights(tmp_path, checkpoint):
    with two_nodes(tmp_path) as (address, environment, _):
        command = [sys.executable, "-c", DRIVER, address, checkpoint]
        driver = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert driver.stdout == "cpu None\n"
    assert f"ModelError: {checkpoint} holds other weights" in driver.stderr.splitlines()[-1]
