"""Faults that a CPU in float32 would hide."""

from dataclasses import replace
from typing import get_args

import pytest
import torch
from PIL import Image
from pretend_accelerator import PretendAccelerator
from support import DATA, FIGURES, PETS, UNET_METHODS, gap, latents, load
from torch.utils.checkpoint import checkpoint

from reground import Pipeline, Region, Settings
from reground.engine.guidance import Guidance
from reground.methods import Step
from reground.spec.settings import SamplerName
from reground.weights.offloading import enable_offloading


@pytest.fixture(scope="module")
def elsewhere():
    model = Pipeline.from_pretrained("shapes", device="cpu", dtype="float16").model
    for module in (model.unet.module, model.vae.module, model.text.encoder):
        module.to("meta")
    # A schedule that every sampler suits
    return Pipeline(replace(model, schedule=model.schedule | {"rescale_betas_zero_snr": False}))


def test_the_pretend_accelerator_is_strict():
    with PretendAccelerator():
        with pytest.raises(AssertionError, match="mixes"):
            torch.ones(2, device="meta") * torch.ones(2)
        with pytest.raises(AssertionError, match="float64"):
            torch.ones(2, dtype=torch.float64).to("meta")


@pytest.mark.parametrize(
    "settings",
    [{"sampler": name} for name in get_args(SamplerName)] + [{"methods": [name]} for name in UNET_METHODS],
    ids=lambda settings: str(*settings.values()),
)
def test_nothing_is_left_on_the_cpu_or_in_float64(elsewhere, settings):
    masked = FIGURES.replace(regions=[Region(phrase="red circle", mask=Image.radial_gradient("L"))])
    if methods := settings.get("methods"):
        refines = methods[0] in ("refocus", "boxdiff", "attend-and-excite", "layout-guidance")
        settings = {"methods": [methods[0] + ":iterations=1" * refines]}
    with PretendAccelerator():
        results = list(
            elsewhere.stream([FIGURES, masked], steps=1 if methods else 2, attention=not methods, **settings)
        )
    assert [result.image.size for result in results] == [(128, 128)] * 2


def test_with_offloading_one_part_at_a_time_is_on_the_device():
    model = replace(load(DATA / "gligen-2023", safety_checker=False).model, offload_device=torch.device("meta"))
    parts, seen = model.parts(), []
    enable_offloading(parts, model.device)

    def note(*_):
        seen.append([at for at, part in enumerate(parts) if any(next(module.parameters()).is_meta for module in part)])

    vae = model.vae.module
    for module in (model.text.encoder, model.unet.module.conv_in, vae.encoder, vae.decoder):
        module.register_forward_pre_hook(note)
    scene = PETS.replace(source_image=Image.new("RGB", (64, 64)))
    with PretendAccelerator():
        Pipeline(model)(scene, steps=1, methods=["multidiffusion"])
    assert {tuple(names) for names in seen} == {(0,), (1,), (2,)}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("method", ["refocus:iterations=1", "layout-guidance:iterations=1", "a-star:step_size=0.001"])
def test_half_precision_gradients_follow_float32(shapes, dtype, method):
    def update(pipeline):
        job = pipeline.prepare(FIGURES, Settings(methods=[method], gamma=0))
        noise = torch.randn(1, 4, 16, 16, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            denoiser = pipeline.model.condition([job.conditioning], job.settings)
            moved = Guidance(job.methods[0], pipeline.model, denoiser, [job])(noise, Step(5, 50, 849.0, 0.089, 0.996))
        assert moved.dtype == torch.float32
        return (moved - noise).flatten()

    exact, half = update(shapes), update(Pipeline.from_pretrained("shapes", device="cpu", dtype=dtype))
    assert torch.cosine_similarity(exact, half, 0, eps=0) > 0.9
    assert 0.8 < half.norm() / exact.norm() < 1.25


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_guidance_works_when_the_caller_has_turned_gradients_off(gligen, mode):
    expected = gligen(PETS, steps=2, seed=0, methods=["refocus"]).image
    with mode():
        pipeline = Pipeline.from_pretrained(DATA / "gligen-2023", device="cpu", dtype="float32")
        assert pipeline(PETS, steps=2, seed=0, methods=["refocus"]).image == expected
        assert not torch.is_grad_enabled()
    assert expected != gligen(PETS, steps=2, seed=0).image


def test_recomputing_large_layers_changes_no_gradient(gligen, monkeypatch):
    expected, calls = latents(gligen, PETS, steps=1, methods=["refocus:iterations=1"]), []
    monkeypatch.setattr("reground.backbones.unet.block.RECOMPUTED_VALUES", 0)
    monkeypatch.setattr(
        "reground.backbones.unet.block.checkpoint", lambda *a, **k: calls.append(1) or checkpoint(*a, **k)
    )
    assert gap(latents(gligen, PETS, steps=1, methods=["refocus:iterations=1"]), expected) < 1e-5
    assert calls
