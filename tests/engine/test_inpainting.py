"""Adding things to a picture."""

import json

import families
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageDraw, ImageOps
from support import KITE, PETS, gap, latents, load

from reground import InputError, Region, Scene, Settings, read_scenes
from reground.engine.inpainting import FEATHER, with_source
from reground.methods import Step
from reground.shapes.world import Figure, Picture, render
from reground.spec import rasters
from reground.spec.painting import painted_pixels


def photo(size=(300, 200), mode="RGB", seed=0):
    levels = np.random.default_rng(seed).integers(1, 256, (size[1], size[0], len(mode)), dtype=np.uint8)
    return Image.fromarray(levels)


def changed_box(before, after):
    rows, columns = np.nonzero((np.asarray(before) != np.asarray(after)).any(-1))
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@pytest.fixture(scope="module")
def inpainting(tmp_path_factory):
    return load(families.saved(families.inpainting(), tmp_path_factory.mktemp("inpainting")))


@pytest.mark.parametrize("model", ["gligen", "inpainting"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_only_the_regions_and_their_feather_change(request, model, mode):
    pipeline, source = request.getfixturevalue(model), photo(mode=mode)
    scene = KITE.replace(source_image=source, regions=[Region(phrase="red kite", box=(0.2, 0.3, 0.6, 0.8))])
    result, feather = pipeline(scene, steps=2, seed=0), int(FEATHER * 200)
    assert (result.image.size, result.image.mode) == (source.size, mode)
    assert (result.settings.width, result.settings.height) == (96, 64)
    assert changed_box(source, result.image) == (60 - feather, 60 - feather, 180 + feather, 160 + feather)
    assert result.image == pipeline(scene, steps=2, seed=0).image != pipeline(scene, steps=2, seed=1).image


def test_a_mask_is_painted_by_its_outline(gligen):
    mask, source = Image.new("L", (300, 200)), photo()
    ImageDraw.Draw(mask).polygon([(0, 0), (200, 0), (0, 200)], fill=255)
    scene = Scene(prompt="cat", regions=[Region(phrase="cat", mask=mask)], source_image=source)
    image = gligen(scene, steps=1, seed=0).image
    assert image.crop((110, 110, 300, 200)) == source.crop((110, 110, 300, 200))
    assert image.getpixel((20, 20)) != source.getpixel((20, 20))


@torch.no_grad()
def test_the_inpainting_model_reads_the_kept_latent_and_then_its_mask(inpainting):
    model, scene = inpainting.model, KITE.replace(source_image=photo((64, 64)), negative_prompt="")
    job = with_source(model, inpainting.prepare(scene, Settings(gamma=0, cfg=1)))
    keep, noise = torch.ones(1, 1, 16, 16), torch.randn(1, 4, 16, 16)
    keep[..., :8, 8:] = 0
    stacked = torch.cat([noise, job.known.latent * keep, keep], 1)
    theirs = model.unet.module(stacked, 500, model.text.prompts([scene.prompt])).sample
    assert gap(model.condition([job.conditioning], job.settings).predict(noise, Step(0, 50, 500.0)), theirs) < 1e-4


@pytest.mark.parametrize("methods", [[], ["refocus:iterations=1"], ["multidiffusion"]])
def test_each_image_of_a_batch_has_its_own_picture(inpainting, methods):
    scenes = [scene.replace(source_image=photo(seed=seed)) for seed, scene in enumerate((PETS, KITE))]
    alone = latents(inpainting, scenes[1], methods=methods, seed=1, steps=2)
    assert gap(latents(inpainting, *scenes, methods=methods, steps=2)[1:], alone) < 1e-3


def test_a_picture_and_its_regions_need_each_other(gligen, inpainting):
    with pytest.raises(InputError, match="no picture"):
        inpainting(PETS)
    with pytest.raises(InputError, match="no region to paint"):
        gligen(Scene(prompt="cat", source_image=photo()))


def test_a_camera_photo_stays_upright_and_keeps_its_profile_but_not_its_location(reground):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[0x0112], exif[0x010E] = 6, "at home"
    photo().save("photo.JPG", exif=exif, icc_profile=profile)
    arguments = ["generate", "a ring", "--box", "ring", 0, 0, 0.5, 0.25, "--model", "shapes", "--steps", 1]
    assert reground(*arguments, "--image", "photo.JPG", "--overlay")[0] == 0
    made, upright = Image.open("out.png"), ImageOps.exif_transpose(Image.open("photo.JPG"))
    assert changed_box(upright, made) == (0, 0, 103, 78)
    assert (made.size, made.info["icc_profile"], dict(made.getexif())) == ((200, 300), profile, {})


def test_a_png_is_made_again_without_holding_what_was_painted_over(reground, tmp_path):
    (source := photo()).save("photo.png")
    scene = {
        "prompt": "a ring",
        "regions": [{"phrase": "ring", "box": [0.2, 0.2, 0.7, 0.8]}],
        "source_image": "photo.png",
    }
    (tmp_path / "work/scene.json").write_text(json.dumps(scene))
    arguments = [
        "generate",
        "--scene",
        "scene.json",
        "--model",
        "shapes",
        "--steps",
        2,
        "-n",
        2,
        "-o",
        "made",
        "--batch-size",
        1,
    ]
    assert reground(*arguments)[0] == 0
    status, _, errors = reground(*arguments)
    assert (status, "2 of 2 images are there already" in errors) == (0, True)
    assert reground("generate", "--scene", "made/000000.png", "-o", "again.png")[0] == 0
    made, [stored] = Image.open("made/000000.png"), read_scenes("made/000000.png")
    assert Image.open("again.png").tobytes() == made.tobytes()
    expected = Image.composite(made, source, painted_pixels(stored, source.size))
    assert rasters.decode(stored.source_image).tobytes() == expected.tobytes()


def test_a_shape_added_to_a_picture_lands_in_its_box(shapes):
    source = render(Picture((Figure("triangle", "green", (0.05, 0.1, 0.35, 0.55)),), "sand"), (480, 320))
    added = [Region(phrase="blue circle", box=(0.55, 0.35, 0.9, 0.87))]
    scene = Scene(prompt="a green triangle and a blue circle on sand", regions=added, source_image=source)
    for result in shapes.stream([scene] * 4, seed=0, verify=True):
        assert result.verification.passed
        assert [extra.label for extra in result.verification.extras] == ["green triangle"]
