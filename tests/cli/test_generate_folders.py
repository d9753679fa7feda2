"""A folder that `generate` fills is resumed, and never mixes two runs."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import DATA, FIGURES, levels_apart

from reground import Pipeline, Region
from reground.cli import generate
from reground.formats.scene_lines import write_scene_lines
from reground.runs.folder import Shard, working
from reground.spec import rasters

COMMAND = ("generate", "--scene", "scenes.jsonl", "--model", "shapes", "--steps", 2)
# Nothing fits into this box, so verification fails.
HOPELESS = FIGURES.replace(regions=[Region(phrase="red circle", box=(0, 0, 1, 0.02))])


@pytest.fixture(autouse=True)
def loaded_once(shapes, monkeypatch):
    """Counts the loads of the bundled model, which here cost nothing."""
    loads = []
    real = generate.load_pipeline
    monkeypatch.setattr(
        "reground.cli.generate.load_pipeline",
        lambda source, *rest: (
            loads.append(source) or (shapes if source.names == {"model": "shapes"} else real(source, *rest))
        ),
    )
    return loads


def write_lines(*scenes):
    Path("scenes.jsonl").write_text("".join(scene.model_dump_json() + "\n" for scene in scenes))


def files():
    return {path.name: path.read_bytes() for path in Path("out").glob("*.png")}


def test_a_rerun_repeats_the_verdicts_and_makes_missing_overlays_without_a_model(reground, loaded_once):
    write_lines(HOPELESS, FIGURES)
    command = (*COMMAND, "--verify", "--overlay")
    first, made = reground(*command, "--json")[:2], files()
    Path("out/000000.overlay.png").unlink()
    assert reground(*command, "--json")[:2] == first
    assert (first[0], json.loads(first[1].splitlines()[0])["verification"]["passed"]) == (3, False)
    assert 'missing "red circle"' in reground(*command)[1]
    assert (files(), len(loaded_once)) == (made, 1)
    shutil.rmtree("out/.run")
    assert (reground(*command, "--json")[:2], files()) == (first, made)


def test_attention_maps_are_added_to_the_images_that_are_there(reground):
    write_lines(FIGURES)
    reground(*COMMAND)
    stamp = Path("out/000000.png").stat().st_mtime_ns
    assert reground(*COMMAND, "--attention")[0] == 0
    assert (sorted(files()), Path("out/000000.png").stat().st_mtime_ns) == (
        ["000000.attention.png", "000000.png"],
        stamp,
    )


def test_scenes_may_be_added_and_may_change_once_their_image_is_deleted(reground):
    write_lines(FIGURES)
    reground(*COMMAND)
    write_lines(FIGURES, FIGURES)
    assert [line.split()[0] for line in reground(*COMMAND)[1].splitlines()] == ["kept", "saved"]
    write_lines(FIGURES, HOPELESS)
    status, _, errors = reground(*COMMAND)
    assert (status, "000001.png exists and was made otherwise" in errors) == (2, True)
    Path("out/000001.png").unlink()
    assert reground(*COMMAND)[0] == 0
    assert reground(*COMMAND, "--cfg", 2, "--force")[0] == reground(*COMMAND, "--cfg", 2)[0] == 0
    for name in files():
        Path("out", name).unlink()
    assert reground(*COMMAND, "--cfg", 3)[0] == 0


@pytest.mark.parametrize("records", ["kept", "lost"])
@pytest.mark.parametrize("replaced", ["weights", "photo"])
def test_a_replaced_input_is_not_mixed_in(reground, checkpoint, replaced, records):
    Image.new("RGB", (64, 64), "red").save("photo.png")
    command = ("generate", "a cat", "--box", "cat", 0, 0, 0.5, 0.5, "--image", "photo.png", "--model", checkpoint)
    command += ("--steps", 1, "--no-safety-checker", "-n", 2, "-o", "out")
    reground(*command)
    Path("out/000001.png").unlink()
    if records == "lost":
        shutil.rmtree("out/.run")
    if replaced == "photo":
        Image.new("RGB", (64, 64), "blue").save("photo.png")
    else:
        path = checkpoint / "vae/diffusion_pytorch_model.bin"
        torch.save({name: 2 * tensor for name, tensor in torch.load(path).items()}, path)
        assert "holds other weights" in reground("generate", "--scene", "out/000000.png")[2]
    status, _, errors = reground(*command)
    assert (status, "made" in errors, "--force" in errors, [*files()]) == (2, True, True, ["000000.png"])


def test_a_photo_stays_a_path_and_is_decoded_once_for_each_image(reground, monkeypatch):
    Path("photos").mkdir()
    for number in range(3):
        Image.new("RGB", (300, 200), (number, 200, 200)).save(f"photos/{number}.jpg")
    decoded, read = [], rasters._read
    monkeypatch.setattr(rasters, "_read", lambda path: decoded.append(Path(path).name) or read(path))
    scenes = [FIGURES.replace(source_image=f"photos/{number}.jpg") for number in range(3)]
    write_scene_lines(Path("lists/scenes.jsonl"), scenes, overwrite=False)
    assert ('"source_image": "../photos/0.jpg"' in Path("lists/scenes.jsonl").read_text(), decoded) == (True, [])
    assert reground(*COMMAND, "--scene", "lists/scenes.jsonl")[0] == 0
    assert decoded == ["0.jpg", "1.jpg", "2.jpg"]


def test_a_truncated_image_is_named_and_made_again(reground):
    write_lines(FIGURES, FIGURES)
    reground(*COMMAND, "--batch-size", 1)
    made = files()
    Path("out/000001.png").write_bytes(made["000001.png"][:-500])
    assert "000001.png is cut short" in reground(*COMMAND)[2]
    assert files() == made


def test_a_second_run_at_the_same_time_is_refused(reground):
    write_lines(FIGURES)
    with working(Path("out/.run"), Shard()):
        status, _, errors = reground(*COMMAND, "--force")
    assert (status, "Another run is doing the same work in out." in errors, files()) == (2, True, {})


def test_too_little_memory_halves_the_batch_and_is_then_explained(reground, monkeypatch):
    def run(pipeline, jobs, real=Pipeline.run, **options):
        if len(jobs) > room:
            raise torch.OutOfMemoryError
        return real(pipeline, jobs, **options)

    monkeypatch.setattr(Pipeline, "run", run)
    write_lines(FIGURES, FIGURES)
    room = 1
    assert (reground(*COMMAND, "--batch-size", 2)[0], len(files())) == (0, 2)
    room = 0
    status, _, errors = reground("generate", "a ring", "--model", "shapes")
    assert (status, "--offload" in errors) == (1, True)


def test_a_folder_of_the_first_release_resumes_under_its_defaults(reground):
    shutil.copytree(DATA / "stored/generate-1", ".", dirs_exist_ok=True)
    for name in ("000001.png", "000000.png"):  # the second time from the folder's new records
        Path("out", name).unlink()
        status, output, errors = reground(*COMMAND, "--steps", 4)
        assert (status, output.count("kept")) == (0, 1), errors
        assert levels_apart(Image.open(f"out/{name}"), Image.open(DATA / "stored/generate-1/out" / name)) <= 2
