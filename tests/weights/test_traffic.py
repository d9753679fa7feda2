"""A step neither waits for the device nor copies to it, so the host can run ahead of a GPU."""

from typing import get_args

import families
import flux_families
import pytest
import torch
from PIL import Image
from pretend_accelerator import PretendAccelerator
from support import DATA, KITE, PETS, load

from reground import Settings
from reground.engine.loop import sample
from reground.spec.settings import SamplerName

PAINTED = [scene.replace(source_image=Image.new("RGB", (64, 64))) for scene in (PETS, KITE)]


def on_the_device(pipeline):
    model = pipeline.model
    parts = model.parts() if hasattr(model, "unet") else [[model.transformer.module, model.vae.module]]
    for part in parts:
        torch.nn.ModuleList(part).to("meta")
    return pipeline


@pytest.fixture(scope="module")
def unet():
    return on_the_device(load(DATA / "gligen-2023", safety_checker=False))


def traffic_of_later_steps(pipeline, scenes=(PETS, KITE), **settings):
    """The first step may upload what the others use."""
    seen = []
    with PretendAccelerator(float64=True) as device:  # as on CUDA, where FLUX's rotary embeddings use it
        jobs = [pipeline.prepare(scene, Settings(seed=0, steps=3, **settings)) for scene in scenes]
        sample(pipeline.model, jobs, [lambda moment: seen.append(device.traffic.copy())])
    assert len(seen) == 3
    assert seen[0]["copies"]
    return seen[-1] - seen[0]


@pytest.mark.parametrize(
    ("work", "kind"),
    [
        (lambda x: float(x.sum()), "waits"),
        (lambda x: x.cpu(), "waits"),
        (lambda x: torch.ones(2).to(x.device), "copies"),
        (lambda x: x.new_tensor([1, 2]), "copies"),
        (lambda x: torch.tensor([1, 2], device=x.device), "copies"),
        (lambda x: x[[0, 1]], "copies"),
        (lambda x: x[torch.arange(2)], "copies"),
    ],
)
def test_the_pretend_accelerator_sees_traffic(work, kind):
    with PretendAccelerator() as device:
        x = 2 * torch.ones(2, device="meta")[:2]
        assert not +device.traffic
        work(x)
    assert set(+device.traffic) == {kind}


# diffusers' UniPC solves for its coefficients on the device.
@pytest.mark.parametrize("sampler", [name for name in get_args(SamplerName) if name != "uni_pc"])
def test_samplers(unet, sampler):
    assert not traffic_of_later_steps(unet, sampler=sampler)


@pytest.mark.parametrize("settings", [{"methods": ["bind"]}, {"reuse": 2, "cfg_share": 0.5}, {"gamma": 0.5}], ids=str)
def test_settings(unet, settings):
    assert not traffic_of_later_steps(unet, **settings)


def test_painting(unet, tmp_path):
    assert not traffic_of_later_steps(unet, PAINTED)
    inpainting = on_the_device(load(families.saved(families.inpainting(), tmp_path)))
    assert not traffic_of_later_steps(inpainting, PAINTED)


@pytest.mark.parametrize("sampler", ["euler", "euler_ancestral"])
def test_transformers(sampler):
    klein = on_the_device(load(flux_families.saved("klein")))
    assert not traffic_of_later_steps(klein, sampler=sampler, cfg=2, methods=["bind"])
