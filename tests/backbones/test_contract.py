"""What every backbone must do. A new one adds a row to `BACKBONES`."""

import families
import flux_families
import numpy as np
import pytest
import torch
from PIL import Image
from support import KITE, PETS, ROUNDING, gap, latents, load

from reground import InputError, Pipeline, Region, Scene, Settings
from reground.engine.loop import sample
from reground.methods.registry import BUILT_IN
from reground.verification.detection import Detection

BACKBONES = {
    "gligen": lambda request, folder: request.getfixturevalue("gligen"),
    "sd": lambda request, folder: request.getfixturevalue("plain"),
    "sdxl": lambda request, folder: load(families.saved(families.sdxl(), folder)),
    "klein": lambda request, folder: flux_families.loaded("klein"),
    "flux1 with an adapter": lambda request, folder: flux_families.with_adapter("flux1-dev"),
    "flux3": lambda request, folder: flux_families.loaded("flux3"),
}


@pytest.fixture(scope="module", params=BACKBONES)
def pipeline(request, tmp_path_factory):
    return BACKBONES[request.param](request, tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def settings(pipeline):
    return {"seed": 0, "steps": 2, "methods": ["bind"] * ("mask" in pipeline.model.traits.hooks)}


def noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def test_an_image_is_the_same_alone_and_in_a_batch(pipeline, settings):
    scenes = [PETS, Scene(prompt="the beach"), KITE]
    together = latents(pipeline, *scenes, **settings)
    for seed, scene in enumerate(scenes):
        assert gap(together[seed], latents(pipeline, scene, **settings | {"seed": seed})[0]) < ROUNDING


def test_the_seed_decides_the_image_and_a_results_settings_repeat_it(pipeline, settings):
    result = pipeline(PETS, **settings)
    assert pipeline(PETS, result.settings).image == result.image != pipeline(PETS, result.settings, seed=1).image


def test_the_traits_describe_the_latents(pipeline, settings):
    traits = pipeline.model.traits
    width, height = traits.native_side + traits.stride, traits.native_side
    shape = (1, traits.channels, height // traits.factor, width // traits.factor)
    drawn = latents(pipeline, PETS, **settings, width=width, height=height)
    assert drawn.shape == pipeline.model.encode(torch.zeros(1, 3, height, width)).shape == shape
    assert pipeline.model.decode(drawn)[0].size == (width, height)


def test_boxes_act_and_a_mask_is_followed_or_warned_of(pipeline, settings):
    def draw(**place):
        return latents(pipeline, PETS.replace(regions=[Region(phrase="cat", **place)]), **settings)

    assert gap(draw(box=(0, 0, 0.5, 1)), draw(box=(0.5, 0, 1, 1))) > 1e-3
    corners = Image.radial_gradient("L").point(lambda level: 255 * (level > 170))
    if settings["methods"]:
        assert gap(draw(mask=corners), draw(box=(0, 0, 1, 1))) > 1e-3
    else:
        scene = PETS.replace(regions=[Region(phrase="cat", mask=corners)])
        assert "box only" in " ".join(pipeline.prepare(scene, Settings(**settings)).warnings)


def test_inpainting_changes_only_its_regions_and_reads_the_rest(pipeline, settings):
    source = noise((80, 60))
    image = pipeline(KITE.replace(source_image=source), **settings).image
    changed = np.nonzero((np.asarray(image) != np.asarray(source)).any(-1))
    assert [(axis.min(), axis.max()) for axis in changed] == [(0, 29), (40, 79)]
    on_noise, on_black = (
        latents(pipeline, KITE.replace(source_image=picture), **settings)
        for picture in (source, Image.new("RGB", source.size))
    )
    assert gap(on_noise[..., 0, -1], on_black[..., 0, -1]) > 1e-4


def test_a_low_strength_runs_only_the_last_steps_from_the_source(pipeline, settings):
    scene, moments = Scene(prompt="a cat", source_image=noise((64, 64))), []
    job = pipeline.prepare(scene, Settings(**settings | {"steps": 10, "strength": 0.2}))
    sample(pipeline.model, [job], [moments.append])
    assert [moment.step.index for moment in moments] == [8, 9]
    assert moments[-1].clean().isfinite().all()


def test_a_retry_keeps_what_was_found(pipeline, settings):
    class FindsOnlyTheCat:
        name, threshold = "scripted", 0.5

        def labels_for(self, phrase):
            return frozenset([phrase])

        def __call__(self, image, phrases):
            return [Detection("cat", PETS.boxes[0], 1.0)]

    decoded = []

    class Watched:
        def __getattr__(self, name):
            return getattr(pipeline.model, name)

        def decode(self, latents, tiled):
            decoded.append(latents[0])
            return pipeline.model.decode(latents, tiled)

    result = Pipeline(Watched(), FindsOnlyTheCat())(PETS, **settings, attempts=2)
    assert (result.verification.passed, result.verification.attempts) == (False, 2)
    (first, second), (_, rows, columns) = decoded, decoded[0].shape
    assert torch.equal(first[:, rows // 2, columns // 4], second[:, rows // 2, columns // 4])
    assert gap(first[:, rows // 2, 3 * columns // 4], second[:, rows // 2, 3 * columns // 4]) > 0.01


def test_what_it_cannot_do_is_refused_by_name_before_sampling(pipeline, settings):
    def refusal(scene=PETS, **changes):
        with pytest.raises(InputError) as refused:
            pipeline.prepare(scene, Settings(**settings | changes))
        return refused.value

    assert refusal(width=pipeline.model.traits.native_side + 1).field == "width"
    assert refusal(PETS.replace(prompt="x " * 4000)).field == "prompt"
    assert refusal(PETS.replace(control_image=noise((8, 8)))).field in ("controlnet", "control_image")
    for name, method in BUILT_IN.items():
        if method.hook not in pipeline.model.traits.hooks:
            assert name in str(refusal(methods=[name]))
