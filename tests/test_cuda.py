"""What only a real GPU shows. `make gpu` runs these."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import families
import flux_families
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import DATA, FIGURES, KITE, PETS, UNET_METHODS, gap, latents, levels_apart, load

from reground import Pipeline, Settings
from reground.engine.loop import sample
from reground.spec.settings import SamplerName

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

MODELS = {
    "gligen": lambda folder: DATA / "gligen-2023",
    "sd": lambda folder: DATA / "sd-2023",
    "sdxl": lambda folder: families.saved(families.sdxl(), folder),
    "klein": lambda folder: flux_families.saved("klein"),
    "flux1": lambda folder: flux_families.saved("flux1-dev"),
    "flux3": lambda folder: flux_families.saved("flux3"),
}
SOURCE = Image.linear_gradient("L").resize((64, 64)).convert("RGB")


@pytest.fixture(autouse=True)
def exact_float32():
    """By default cuDNN rounds a convolution's inputs to ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module")
def cuda():
    return load(DATA / "gligen-2023", device="cuda")


@pytest.fixture(scope="module")
def half():
    return Pipeline.from_pretrained("shapes", device="cuda", dtype="float16")


@pytest.mark.parametrize("name", MODELS)
def test_each_family_agrees_with_the_cpu_and_with_offloading(name, tmp_path):
    model = MODELS[name](tmp_path)
    cpu, cuda, offloaded = load(model), load(model, device="cuda"), load(model, device="cuda", offload=True)
    settings = {"seed": 0, "steps": 3, "methods": ["bind"] * ("mask" in cpu.model.traits.hooks)}
    assert gap(latents(cuda, PETS, KITE, **settings).cpu(), latents(cpu, PETS, KITE, **settings)) < 0.02
    for scene, more in ((PETS, {"upscale": 1.5}), (KITE.replace(source_image=SOURCE), {})):
        assert offloaded(scene, **settings, **more).image == cuda(scene, **settings, **more).image
    assert latents(Pipeline.from_pretrained(model), PETS, KITE, **settings).isfinite().all()


@pytest.mark.parametrize("sampler", get_args(SamplerName))
def test_each_sampler_agrees_with_the_cpu(cuda, gligen, sampler):
    assert gap(latents(cuda, PETS, KITE, sampler=sampler).cpu(), latents(gligen, PETS, KITE, sampler=sampler)) < 0.02


def test_threads_can_share_a_pipeline(half):
    def draw(seed):
        return half(FIGURES, seed=seed).image

    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(draw, range(12)))
    assert max(levels_apart(image, draw(seed)) for seed, image in enumerate(together)) <= 1


@pytest.mark.parametrize("model", ["shapes", "shapes-flux"])
def test_no_step_after_the_first_waits_for_the_gpu(model):
    pipeline = Pipeline.from_pretrained(model)

    def watch(moment):
        torch.cuda.set_sync_debug_mode("error" if moment.step.index < moment.step.count - 1 else "default")

    try:
        drawn = sample(pipeline.model, [pipeline.prepare(FIGURES, Settings(seed=0))], [watch])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert drawn.is_cuda


@pytest.mark.parametrize("method", UNET_METHODS)
def test_each_method_runs_in_float16(half, method):
    assert latents(half, FIGURES, FIGURES, methods=[method]).isfinite().all()
    gligen = Pipeline.from_pretrained(DATA / "gligen-2023", device="cuda")
    assert latents(gligen, PETS, KITE, methods=[method]).isfinite().all()


@pytest.mark.parametrize("model", ["shapes", "shapes-flux"])
@pytest.mark.parametrize("flags", [[], ["--offload"], ["--dtype", "bfloat16"]], ids=str)
def test_the_command_draws_a_verified_picture(reground, model, flags):
    boxes = [part for region in FIGURES.regions for part in ("--box", region.phrase, *region.box)]
    status, _, errors = reground(
        "generate", FIGURES.prompt, *boxes, "--model", model, "--seed", 0, "--attempts", 4, *flags
    )
    assert status == 0, errors


@pytest.mark.parametrize("name", ["sd", "klein"])
def test_training_writes_finite_weights(reground, name, tmp_path):
    SOURCE.save(tmp_path / "cat.png")
    coco = {
        "images": [{"id": 1, "file_name": "cat.png", "width": 64, "height": 64}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 4, 32, 32]}],
    }
    (tmp_path / "cats.json").write_text(json.dumps(coco))
    flags = ["--model", MODELS[name](tmp_path), "--batch-size", 1, "--steps", 3]
    status, _, errors = reground("train", tmp_path / "cats.json", *flags)
    assert status == 0, errors
    assert all(tensor.isfinite().all() for tensor in load_file("grounding.safetensors").values())
