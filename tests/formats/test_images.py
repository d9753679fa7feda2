"""What a saved image holds, and what it must not."""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
from diffusers import ControlNetModel, UNet2DConditionModel
from PIL import ExifTags, Image
from support import DATA, FIGURES, levels_apart

from reground import InputError, Region, Settings, read_scenes
from reground.formats import parameters
from reground.formats.images import parse_record, read_record, stored_fields, write_image
from reground.formats.record import Record
from reground.formats.scenes import record_of
from reground.spec import rasters
from reground.spec.painting import painted_pixels
from reground.spec.source import ModelSource

SETTINGS = Settings(steps=2, cfg=1.5, seed=1, sampler="ddim", width=64, height=64)
SHAPES = ModelSource(model="shapes")
GRADIENT = Image.linear_gradient("L").resize((64, 64)).convert("RGB")
ON_CPU = ("--device", "cpu", "--no-safety-checker")


@pytest.fixture(scope="module")
def controlnet(tmp_path_factory):
    unet, folder = UNet2DConditionModel.from_pretrained(DATA / "sd-2023/unet"), tmp_path_factory.mktemp("controlnet")
    ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(4, 4, 4)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.webp"])
def test_every_format_holds_a_record_of_any_length(tmp_path, name):
    speckles = Image.fromarray(np.random.default_rng(0).random((1024, 1024)) > 0.5)
    scene = FIGURES.replace(prompt="東京 🦊", regions=[Region(phrase="snow", mask=speckles)])
    write_image(GRADIENT, tmp_path / name, record := Record.of(scene, SETTINGS, SHAPES), overwrite=False)
    assert len(scene.regions[0].mask) > 2**17
    assert record_of(tmp_path / name) == parse_record(io.BytesIO((tmp_path / name).read_bytes())) == record
    with Image.open(tmp_path / name) as image:
        assert (image.format[0], levels_apart(image, GRADIENT) < 6) == (name[2].upper(), True)
        comment = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment)
        text = comment.removeprefix(b"UNICODE\0").decode("utf-16-be") if comment else image.info["parameters"]
    assert text.startswith("東京 🦊\nSteps: 2, Sampler: DDIM")


@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
def test_lossy_files_are_numbered_and_make_their_image_again(reground, suffix):
    reground("generate", "a ring", "--model", "shapes", "--steps", 2, "--batch-size", 1, "-n", 2, "-o", f"p{suffix}")
    assert sorted(path.name for path in Path().iterdir()) == [f"p-0{suffix}", f"p-1{suffix}"]
    assert reground("generate", "--scene", f"p-1{suffix}", "-o", f"again{suffix}")[0] == 0
    assert Path(f"again{suffix}").read_bytes() == Path(f"p-1{suffix}").read_bytes()


@pytest.mark.parametrize(("name", "settings"), [("a.jpg", {}), ("a.png", {"strength": 0.5}), ("a.png", {"upscale": 2})])
def test_private_pictures_are_named_unless_they_are_to_be_embedded(tmp_path, name, settings):
    GRADIENT.save(photo := tmp_path / "me.png")
    regions = [FIGURES.regions[0].replace(image=photo)]
    scene = FIGURES.replace(regions=regions, control_image=photo, source_image=photo)
    record = Record.of(scene, SETTINGS.replace(**settings), SHAPES)
    write_image(GRADIENT, tmp_path / name, record, overwrite=False)
    stored = json.dumps(stored_fields(tmp_path / name))
    assert stored.count(f"withheld:{hashlib.sha256(photo.read_bytes()).hexdigest()}:me.png") == 3
    assert ("base64" in stored, tmp_path.name in stored) == (False, False)
    assert read_record(tmp_path / name).is_of(record)

    write_image(GRADIENT, tmp_path / name, record, overwrite=True, embed_pictures=True)
    photo.unlink()
    [held] = read_scenes(tmp_path / name)
    pictures = (held.control_image, held.regions[0].image)
    assert {rasters.decode(picture).tobytes() for picture in pictures} == {GRADIENT.tobytes()}
    source = GRADIENT.copy()
    if "strength" not in settings:  # what was painted over had no effect, and must not be given away
        source.paste(0, mask=painted_pixels(scene, source.size))
        assert source != GRADIENT
    assert rasters.decode(held.source_image).tobytes() == source.tobytes()


def test_a_replay_asks_for_a_picture_that_is_only_named(reground, controlnet):
    GRADIENT.save("pose.png")
    GRADIENT.rotate(90).save("other.png")
    model = ("--model", DATA / "gligen-2023", "--controlnet", controlnet, "--steps", 1, *ON_CPU)
    reground("generate", "a cat", "--control-image", "pose.png", *model)
    assert "base64" not in json.dumps(stored_fields(Path("out.png")))
    replay = ("generate", "--scene", "out.png", "-o", "again.png", *ON_CPU, "--force")
    status, _, errors = reground(*replay)
    assert (status, '"pose.png"' in errors, "--control-image" in errors) == (2, True, True)
    assert "is not the file" in reground(*replay, "--control-image", "other.png")[2]
    assert reground(*replay, "--control-image", "pose.png")[::2] == (0, "")
    assert Path("again.png").read_bytes() == Path("out.png").read_bytes()


@pytest.mark.parametrize("name", ["control-1.png", "grounding-1.png"])
def test_an_image_of_the_first_release_is_made_again(reground, controlnet, name):
    more = ("--controlnet", controlnet) if name == "control-1.png" else ()
    assert reground("generate", "--scene", DATA / "stored" / name, *more, *ON_CPU)[0] == 0
    assert levels_apart(Image.open("out.png"), Image.open(DATA / "stored" / name)) <= 2


def test_a_painted_image_of_the_first_release_gives_back_its_source():
    [scene] = read_scenes(DATA / "stored/painted-1.png")
    source = rasters.decode(scene.source_image)
    outside = Image.composite(source, GRADIENT, painted_pixels(scene, source.size))
    assert levels_apart(source, outside) == 0 < levels_apart(source, Image.open(DATA / "stored/painted-1.png"))


def test_a_json_file_may_hold_a_record_and_an_upload_may_name_no_file(tmp_path):
    GRADIENT.save(tmp_path / "photo.png")
    fields = Record.of(FIGURES, SETTINGS, ModelSource(model=str(tmp_path / "model"))).to_json(tmp_path)
    fields["scene"]["source_image"] = "photo.png"
    (tmp_path / "a.json").write_text(json.dumps(fields))
    record = record_of(tmp_path / "a.json")
    assert (record.settings.seed, record.model.model) == (1, str(tmp_path / "model"))
    assert read_scenes(tmp_path / "a.json") == [FIGURES.replace(source_image=tmp_path / "photo.png")]
    with pytest.raises(InputError, match="Only embedded"):
        Record.from_json(fields)


@pytest.mark.parametrize("whole_bytes", [0, 100])
def test_a_single_file_has_its_model_hash(tmp_path, monkeypatch, whole_bytes):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(parameters, "WHOLE_BYTES", whole_bytes)
    (tmp_path / "v1.5.safetensors").write_bytes(b"abc")
    record = Record.of(FIGURES, SETTINGS, ModelSource(model=str(tmp_path / "v1.5.safetensors")).canonical())
    assert parameters.parameters(record).endswith("Model hash: ba7816bf8f, Model: v1.5")
    assert len([*tmp_path.glob("cache/reground/sha256/*")]) == (not whole_bytes)
