import subprocess
import sys

import pytest
from ray_cluster import two_nodes

from reground import InputError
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


def test_the_device_decides_what_an_actor_takes():
    assert _share_out(NODES, None, None) == _share_out(NODES, None, "cuda") == (4, {"num_gpus": 1})
    assert _share_out(NODES, None, "cpu") == (2, {"num_cpus": 8})
    with pytest.raises(InputError, match="cuda:1"):
        _share_out(NODES, None, "cuda:1")


@pytest.mark.slow
def test_only_nodes_load_the_model_and_they_refuse_other_weights(tmp_path, checkpoint):
    with two_nodes(tmp_path) as (address, environment, _):
        command = [sys.executable, "-c", DRIVER, address, checkpoint]
        driver = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert driver.stdout == "cpu None\n"
    assert f"ModelError: {checkpoint} holds other weights" in driver.stderr.splitlines()[-1]
