"""SD 1.4 GLIGEN's architecture, with random weights and with the published ones."""

import numpy as np
import pytest
import torch
from diffusers import StableDiffusionGLIGENPipeline
from full_size import build_unet, save_checkpoint
from peer import peer_latents
from support import PETS, gap, latents

from reground import ModelError, Pipeline, Region, Scene, Settings
from reground.backbones.unet.attention import Probe, Tap
from reground.backbones.unet.grounding import is_grounding_weight
from reground.backbones.unet.network import UNet
from reground.backbones.unet.text import Encoded
from reground.engine.guidance import Guidance
from reground.methods import LayoutGuidance, Refocus, Step
from reground.weights.devices import choose_dtype


def test_losses_tap_the_five_layers_at_512_by_768():
    with torch.device("meta"):
        unet = UNet(build_unet())
        probe = Probe([Tap(layer.name, "cross") for layer in Refocus().layers(unet.layers)])
        unet(torch.empty(1, 4, 96, 64), torch.empty(1), unet.context(Encoded(torch.empty(1, 77, 768))), probe)
    five = [f"down_blocks.2.attentions.{index}" for index in range(2)] + [
        f"up_blocks.1.attentions.{i}" for i in range(3)
    ]
    assert [tap.layer for tap in probe.maps] == [f"{name}.transformer_blocks.0" for name in five]
    assert {maps.shape for maps in probe.maps.values()} == {(1, 8, 24, 16, 77)}
    assert [layer.name.split(".tr")[0] for layer in LayoutGuidance().layers(unet.layers)] == [
        "mid_block.attentions.0",
        *five[2:],
    ]
    grounding = [weight.numel() for name, weight in unet.module.named_parameters() if is_grounding_weight(name)]
    assert (len(grounding), sum(grounding)) == (280, 209_102_240)


@pytest.fixture(scope="module")
def folder(request):
    return save_checkpoint(request.config.cache.mkdir("full-size"))


@pytest.mark.slow
def test_one_step_matches_diffusers(folder):
    pipeline, settings = (
        Pipeline.from_pretrained(folder, device="cpu", dtype="float32"),
        {"steps": 1, "width": 512, "height": 512},
    )
    # Trailing steps start from pure noise, where the prediction weighs most.
    pipeline.model.schedule["timestep_spacing"] = "trailing"
    theirs = peer_latents(
        StableDiffusionGLIGENPipeline, pipeline, PETS, "ddim", gligen_scheduled_sampling_beta=1, **settings
    )
    assert gap(latents(pipeline, PETS, wiring="sequential", sampler="ddim", **settings), theirs) < 1e-4
    assert gap(latents(pipeline, PETS, wiring="parallel", sampler="ddim", **settings), theirs) > 1e-3


@pytest.mark.slow
def test_one_guided_step_in_bfloat16_has_finite_gradients(folder):
    pipeline = Pipeline.from_pretrained(folder, dtype="bfloat16")
    # A CPU that only emulates bfloat16 would take too long over 512 x 512.
    side = 128 if choose_dtype(None, pipeline.model.device) == torch.float32 else 512
    job = pipeline.prepare(PETS, Settings(methods=["refocus:iterations=1"], width=side, height=side))
    noise, step = (
        torch.randn(1, 4, side // 8, side // 8, device=pipeline.model.device),
        Step(0, 50, 981.0, 0.077, 0.997, gate=1),
    )
    with torch.no_grad():
        denoiser = pipeline.model.condition([job.conditioning], job.settings)
        moved = Guidance(job.methods[0], pipeline.model, denoiser, [job])(noise, step)
        assert 0 < (moved - noise).norm() < torch.inf
        assert denoiser.predict(moved, step).isfinite().all()


@pytest.mark.checkpoint
def test_the_default_model_follows_its_boxes(request):
    """The pictures are kept in pytest's cache folder, to be looked at."""
    try:
        pipeline = Pipeline.from_pretrained()
    except ModelError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error).splitlines()[0])
    folder, redness = request.config.cache.mkdir("checkpoint"), {}
    for wiring in ("parallel", "sequential"):
        for side, x in (("left", 0.05), ("right", 0.55)):
            regions = [Region(phrase="a red apple", box=(x, 0.3, x + 0.4, 0.7))]
            result = pipeline(
                Scene(prompt="a red apple on white snow", regions=regions), wiring=wiring, steps=20, seed=0
            )
            result.save(folder / f"{wiring}-{side}.png")
            pixels = np.asarray(result.image, dtype=float)[180:330]
            redness[side] = [(half[..., 0] - half[..., 1]).mean() for half in np.split(pixels, 2, axis=1)]
        assert redness["left"][0] > redness["left"][1] + 10
        assert redness["right"][1] > redness["right"][0] + 10
