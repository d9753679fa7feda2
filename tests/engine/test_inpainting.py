"""Adding things to a picture."""

import json

import families
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageDraw, ImageOps
from support import KITE, PETS, gap, latents, levels_apart, load

from reground import InputError, Region, Scene, Settings, read_scenes
from reground.engine.compositing import match_background
from reground.engine.inpainting import with_source
from reground.methods import Step
from reground.shapes.world import COLOURS, Figure, Picture, render, silhouette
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
def test_only_the_regions_change(request, model, mode):
    pipeline, source = request.getfixturevalue(model), photo(mode=mode)
    scene = KITE.replace(source_image=source, regions=[Region(phrase="red kite", box=(0.2, 0.3, 0.6, 0.8))])
    result = pipeline(scene, steps=2, seed=0)
    assert (result.image.size, result.image.mode) == (source.size, mode)
    assert (result.settings.width, result.settings.height) == (96, 64)
    assert changed_box(source, result.image) == (60, 60, 180, 160)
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
    job = with_source(model, inpainting.prepare(scene, Settings(gamma=0, cfg=1, crop=False)))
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
    assert changed_box(upright, made) == (0, 0, 100, 75)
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


@pytest.mark.parametrize(("top", "bottom"), [((200, 170, 200),) * 2, ((250, 230, 180), (150, 170, 230))])
def test_painting_leaves_no_patch_and_no_notch(shapes, top, bottom):
    source = Image.fromarray(np.linspace(top, bottom, 128)[:, None].repeat(128, 1).astype(np.uint8))
    source.paste(COLOURS["green"], mask=silhouette("square", (0.1, 0.3, 0.39, 0.6), source.size))
    scene = Scene(prompt="a purple triangle", regions=[Region(phrase="purple triangle", box=(0.4, 0.3, 0.8, 0.75))])
    image = shapes(scene.replace(source_image=source), seed=0).image
    assert levels_apart(image.crop((0, 0, 51, 128)), source.crop((0, 0, 51, 128))) == 0
    for corner in ((52, 39, 60, 55), (94, 39, 102, 55)):
        assert levels_apart(image.crop(corner), source.crop(corner)) <= 3
    assert np.abs(np.subtract(image.getpixel((77, 80)), COLOURS["purple"])).max() < 20


def test_a_kept_region_keeps_its_pixels_unless_the_new_one_is_in_front(gligen):
    source, dog = photo((64, 64)), Region(phrase="an unheard-of word " * 40, box=(0.5, 0, 1, 1), action="keep")

    def changed(**cat):
        scene = Scene(prompt="a cat", regions=[dog, Region(phrase="cat", **cat)], source_image=source)
        return changed_box(source, gligen(scene, steps=1, seed=0).image)

    assert changed(box=(0.25, 0.25, 0.75, 0.75)) == (16, 16, 32, 48)
    assert changed(box=(0.25, 0.25, 0.75, 0.75), layer=1) == (16, 16, 48, 48)
    assert changed(box=(0.625, 0.25, 0.875, 0.5)) == (40, 16, 56, 32)


def test_a_small_region_of_a_large_picture_is_drawn_in_a_crop(shapes):
    region = Region(phrase="red ring", box=(0.8, 0.05, 0.86, 0.13))
    scene = Scene(prompt="a red ring on sand", regions=[region], source_image=render(Picture((), "sand"), (1200, 900)))
    assert shapes(scene, seed=0, verify=True).verification.regions[0].iou > 0.85
    assert not shapes(scene, seed=0, verify=True, crop=False).verification.passed


def test_strength_is_how_much_of_the_picture_is_redrawn(shapes):
    source = render(Picture((Figure("square", "green", (0.2, 0.2, 0.7, 0.7)),), "sand"))
    whole = Scene(prompt="a blue ring at night", source_image=source)
    gaps = [np.abs(np.subtract(shapes(whole, seed=0, strength=s).image, source, dtype=int)).mean() for s in (0.2, 1)]
    assert gaps[0] < 3 < 60 < gaps[1]
    region = whole.replace(regions=[Region(phrase="blue ring", box=(0.1, 0.1, 0.8, 0.8))])
    assert shapes(region, seed=0, strength=0.2, verify=True).verification.extras[0].label == "green square"


@pytest.mark.parametrize(("action", "settings"), [("keep", {}), ("erase", {}), ("draw", {"strength": 0.5})])
def test_an_edit_without_a_picture_is_refused(gligen, action, settings):
    with pytest.raises(InputError, match="picture") as refusal:
        gligen(KITE.replace(regions=[KITE.regions[0].replace(action=action)]), **settings)
    assert refusal.value.field == "source_image"


def test_a_pale_object_on_a_plain_background_survives():
    source, hole = torch.full((3, 64, 64), 245.0), torch.zeros(64, 64, dtype=torch.bool)
    hole[16:48, 16:48], drawn = True, source - 2
    drawn[:, 24:40, 24:40] = 222
    matched, _ = match_background(drawn, source, hole, flat_model=False)
    assert (matched[0, 18, 18], matched[0, 32, 32]) == pytest.approx((245, 224), abs=0.1)


def test_a_transparent_picture_stays_transparent_around_what_is_painted(shapes):
    regions = [Region(phrase="red circle", box=(0.5, 0.5, 1, 1)), Region(box=(0, 0, 0.4, 0.4), action="erase")]
    source = Image.new("RGBA", (128, 128))
    source.paste((0, 200, 0, 255), (10, 10, 40, 40))
    image = shapes(Scene(prompt="a red circle", regions=regions, source_image=source), seed=0, steps=10).image
    assert [image.getpixel(place)[3] for place in ((20, 20), (66, 66), (96, 96))] == [0, 0, 255]


def test_one_scenes_picture_never_reaches_another(shapes):
    plain, settings = Scene(prompt="a cross at night"), Settings(seed=0, steps=4, strength=0.3, upscale=1.1)
    painted = Scene(
        prompt="a ring", regions=[Region(phrase="ring", box=(0, 0, 0.5, 0.5))], source_image=photo((128, 128))
    )
    _, second = shapes.stream([painted, plain], settings)
    assert levels_apart(second.image, shapes(plain, settings, seed=1).image) <= 1


def test_gamma_is_a_share_of_the_steps_that_run():
    assert Settings(steps=10, strength=0.6, gamma=0.5).gates() == [0] * 4 + [1] * 3 + [0] * 3


def test_a_region_behind_kept_ones_is_refused(gligen):
    with pytest.raises(InputError, match=r"Region 1 .* behind kept"):
        gligen(KITE.replace(regions=[*KITE.regions, KITE.regions[0].replace(action="keep")], source_image=photo()))
