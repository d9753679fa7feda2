"""We compute what diffusers computes, now and in 2023."""

import json

import diffusers
import pytest
import torch
from diffusers import ControlNetModel, StableDiffusionControlNetPipeline, StableDiffusionGLIGENPipeline
from peer import SCHEDULERS, peer_latents
from PIL import Image
from support import DATA, KITE, PETS, ROUNDING, gap, latents, levels_apart

from reground import InputError, ModelError, Pipeline, Scene


@pytest.mark.parametrize("case", json.loads((DATA / "expected.json").read_text()), ids=lambda case: case["image"])
def test_images_of_the_2023_libraries_are_reproduced(gligen, case):
    settings = {key: value for key, value in case.items() if key not in ("scene", "image")}
    result = gligen(Scene(**case["scene"]), wiring="sequential", **settings)
    assert levels_apart(result.image, Image.open(DATA / case["image"])) <= 2


@pytest.mark.parametrize("sampler", SCHEDULERS)
def test_sequential_wiring_is_diffusers_gligen(gligen, sampler):
    gamma = 1 if sampler == "pndm" else 0.5  # diffusers counts PNDM's extra prediction as a step
    theirs = peer_latents(
        StableDiffusionGLIGENPipeline, gligen, KITE, sampler, width=96, height=64, gligen_scheduled_sampling_beta=gamma
    )
    settings = {"sampler": sampler, "steps": 4, "width": 96, "height": 64, "gamma": gamma}
    assert gap(latents(gligen, KITE, wiring="sequential", **settings), theirs) < 1e-3
    assert gap(latents(gligen, KITE, wiring="parallel", **settings), theirs) > 0.1


@pytest.mark.parametrize("wiring", ["parallel", "sequential"])
@pytest.mark.parametrize("cfg", [1, 7.5])
def test_with_gamma_0_both_wirings_are_stable_diffusion(gligen, wiring, cfg):
    theirs = peer_latents(diffusers.StableDiffusionPipeline, gligen, PETS, guidance_scale=cfg)
    assert gap(latents(gligen, PETS, wiring=wiring, gamma=0, steps=4, cfg=cfg), theirs) < 1e-4
    assert gap(latents(gligen, PETS, wiring=wiring, gamma=0.01, steps=4, cfg=cfg), theirs) > 1e-3


def test_a_plain_model_is_stable_diffusion(plain):
    theirs = peer_latents(diffusers.StableDiffusionPipeline, plain, KITE, width=88, height=56)
    assert gap(latents(plain, KITE.replace(regions=()), steps=4, width=88, height=56), theirs) < 1e-4


@pytest.fixture(scope="module")
def controlnet(plain, tmp_path_factory):
    torch.manual_seed(0)
    module = ControlNetModel.from_unet(plain.model.unet.module, conditioning_embedding_out_channels=(4, 8, 8))
    for name, parameter in module.named_parameters():
        if name.startswith("controlnet_"):  # these start at zero, which would hide every fault
            torch.nn.init.normal_(parameter, std=0.2)
    folder = tmp_path_factory.mktemp("controlnet")
    module.save_pretrained(folder)
    return folder


EDGES = Image.radial_gradient("L").resize((64, 64)).convert("RGB")


def test_controlnet_is_diffusers_controlnet(controlnet):
    pipeline = Pipeline.from_pretrained(DATA / "sd-2023", controlnet=controlnet, device="cpu", dtype="float32")
    parts = {"controlnet": pipeline.model.controlnet.module}
    theirs = peer_latents(
        StableDiffusionControlNetPipeline, pipeline, KITE, parts=parts, image=EDGES, controlnet_conditioning_scale=0.7
    )
    scene = KITE.replace(regions=(), control_image=EDGES)
    assert gap(latents(pipeline, scene, steps=4, control_scale=0.7), theirs) < 1e-4
    assert gap(latents(pipeline, scene, steps=4, control_scale=0), theirs) > 1e-2


@pytest.mark.parametrize("method", ["refocus:step_size=0.01,iterations=1", "dense-diffusion", "multidiffusion"])
def test_controlnet_and_a_method_both_act(gligen, controlnet, method):
    pipeline = Pipeline.from_pretrained(DATA / "gligen-2023", controlnet=controlnet, device="cpu", dtype="float32")
    scenes = [PETS.replace(control_image=EDGES), KITE.replace(control_image=EDGES.rotate(30))]
    both = latents(pipeline, *scenes, methods=[method])
    assert gap(both, latents(pipeline, *scenes)) > 0.1
    assert gap(both, latents(gligen, PETS, KITE, methods=[method])) > 0.1
    assert gap(both[1:], latents(pipeline, scenes[1], methods=[method], seed=1)) < ROUNDING
    assert gap(both[1:], latents(pipeline, KITE.replace(control_image=EDGES), methods=[method], seed=1)) > 4 * ROUNDING


def test_a_controlnet_and_its_image_need_each_other(gligen, controlnet):
    with pytest.raises(InputError, match="no ControlNet"):
        gligen(PETS.replace(control_image=EDGES))
    with pytest.raises(InputError, match="no control image"):
        Pipeline.from_pretrained(DATA / "gligen-2023", controlnet=controlnet)(PETS)
    with pytest.raises(ModelError, match="block_out_channels"):
        Pipeline.from_pretrained("shapes", controlnet=controlnet)
