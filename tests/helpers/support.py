"""What several test modules share."""

import json
from pathlib import Path

import numpy as np
import torch

from reground import Pipeline, Region, Scene, Settings
from reground.engine.loop import sample
from reground.spec.settings import METHOD_NAMES

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
VECTORS = json.loads((DATA / "method-vectors.json").read_text())
# Over a few steps, random weights raise float32's rounding to a `gap` of up to 0.001, depending on the CPU.
ROUNDING = 0.005
UNET_METHODS = [name for name in METHOD_NAMES if name != "regional"]

PETS = Scene(
    prompt="a cat and a dog on the sofa",
    regions=[Region(phrase="cat", box=(0.1, 0.2, 0.45, 0.8)), Region(phrase="dog", box=(0.55, 0.15, 0.95, 0.7))],
)
KITE = Scene(
    prompt="a red kite on the beach",
    negative_prompt="tree",
    regions=[Region(phrase="red kite", box=(0.5, 0.0, 1.0, 0.5))],
)
FIGURES = Scene(
    prompt="a red circle and a blue square on snow",
    regions=[
        Region(phrase="red circle", box=(0.05, 0.1, 0.45, 0.5)),
        Region(phrase="blue square", box=(0.55, 0.5, 0.95, 0.9)),
    ],
)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def load(model, **options):
    return Pipeline.from_pretrained(model, **{"device": "cpu", "dtype": "float32"} | options)


def latents(pipeline, *scenes, **settings):
    """The final latents of one batch."""
    settings = Settings(**{"seed": 0, "steps": 3} | settings)
    return sample(pipeline.model, [pipeline.prepare(scene, settings, index) for index, scene in enumerate(scenes)])


def gap(a, b):
    """The largest difference between two tensors, relative to the second's largest value."""
    return float((a - b).abs().max() / b.abs().max())


def levels_apart(a, b):
    return int(np.abs(np.asarray(a, dtype=int) - np.asarray(b, dtype=int)).max())


def assert_matches(actual, expected):
    """Within the tolerance of the method vectors."""
    actual = torch.as_tensor(actual).detach().double()
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=torch.float64), atol=1e-5, rtol=1e-4)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
