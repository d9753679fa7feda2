import json
import ntpath
import os
import shutil
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import DATA, FIGURES, ROOT, levels_apart

from reground import InputError, ModelError, Region, Settings, read_scenes
from reground.formats.record import Record
from reground.formats.scene_lines import SceneLines
from reground.runs.chunk import chunks_of
from reground.runs.folder import check_folder, claim_folder, resumed_settings
from reground.runs.identity import changed_fields, digest
from reground.spec import fingerprints, source
from reground.spec.fingerprints import fingerprint
from reground.spec.source import ModelSource

STORED = DATA / "stored"
SHAPES = ModelSource(model="shapes")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_large_file_is_sampled_and_any_retrained_tensor_is_noticed(monkeypatch):
    monkeypatch.setattr(fingerprints, "WHOLE_BYTES", 2**16)
    monkeypatch.setattr(fingerprints, "BLOCKS", 4)
    tensors = {f"{index:02}": np.zeros(2**14 if index % 2 else 1, "float32") for index in range(12)}

    def of(tensors):
        save_file(tensors, "a.safetensors")
        return fingerprint(Path("a.safetensors"))

    retrained = [of(tensors | {name: tensor + 1}) for name, tensor in tensors.items()]
    assert len({of(tensors), *retrained}) == 1 + len(tensors)
    unread = tensors["05"].copy()
    unread[5000] = 1
    assert of(tensors | {"05": unread}) == of(tensors)


@pytest.mark.parametrize("part", ["model", "grounding", "lora", "embedding", "controlnet"])
def test_weights_may_move_but_not_change(part):
    def run(folder):
        name = f"{folder}/unet/w.safetensors" if part in ("grounding", "lora", "embedding") else folder
        return {"model": SHAPES.replace(**{part: [name] if part in ("lora", "embedding") else name})}

    Path("a/unet").mkdir(parents=True)
    Path("a/unet/w.safetensors").write_bytes(b"first")
    claim_folder(Path("out"), run("a"))
    Path("a").rename("b")
    Path("b/notes.txt").write_text("mine")
    assert check_folder(Path("out"), run("b"))
    Path("b/unet/w.safetensors").write_bytes(b"other")
    with pytest.raises(InputError, match=f"b.* is not the {part} that"):
        check_folder(Path("out"), run("b"))


def write_input(part, level):
    if part == "picture":
        Image.new("RGB", (128, 128), (level, 200, 200)).save("photo.png")
    elif part == "lora":
        layer = "unet.conv_in"
        width = json.loads(Path("model/unet/config.json").read_text())["block_out_channels"][0]
        down, up = np.full((1, 4, 3, 3), level / 1000, "float32"), np.ones((width, 1, 1, 1), "float32") / 100
        save_file({f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}, "style.safetensors")
    else:
        weights = Path("model/unet/diffusion_pytorch_model.safetensors")
        weights.write_bytes(weights.read_bytes()[:-4] + bytes([level, 0, 0, 0]))


GENERATE = "generate --scene scenes.jsonl"
DATASET = "dataset scenes.jsonl --no-verify --attempts 1"
EVALUATE = "evaluate images shapes --limit 1 --gammas 1 --wirings parallel"


@pytest.mark.parametrize(
    ("command", "part"),
    [
        *((command, part) for command in (GENERATE, DATASET, EVALUATE) for part in ("weights", "lora")),
        *((command, "picture") for command in (GENERATE, DATASET)),
    ],
)
def test_no_command_resumes_after_a_file_was_replaced(reground, command, part):
    shutil.copytree(ROOT / "src/reground/shapes/model", "model")
    scene = {"prompt": "a ring", "regions": [{"phrase": "ring", "box": [0, 0, 0.5, 0.5]}], "source_image": "photo.png"}
    Path("scenes.jsonl").write_text(json.dumps(scene))
    for first in ("picture", "lora", "weights"):
        write_input(first, 1)
    command = (*command.split(), "--model", "./model", "--lora", "style.safetensors", "--steps", 1, "-o", "out")
    assert reground(*command)[0] == reground(*command)[0] == 0
    write_input(part, 2)
    status, _, errors = reground(*command)
    assert (status, "made" in errors) == (2, True), errors


def test_recorded_weights_that_changed_are_refused_until_they_are_named_again():
    Path("style.safetensors").write_bytes(b"first")
    recorded = SHAPES.replace(lora=["style.safetensors:0.5"]).canonical().relative_to(Path()).found_from(Path())
    Path("style.safetensors").write_bytes(b"other")
    with pytest.raises(ModelError, match=r"style\.safetensors holds other weights"):
        recorded.replace(dtype="float32").canonical()
    assert recorded.replace(lora=recorded.lora).canonical().fingerprints != recorded.fingerprints


def test_pictures_may_move_but_not_change():
    def index(name, colour):
        Image.new("RGB", (8, 8), colour).save(name)
        scene = {"prompt": "", "source_image": name, "regions": [{"phrase": "a", "mask": f"{name}#ff0000"}]}
        Path("a.jsonl").write_text(json.dumps(scene))
        return SceneLines.index(Path("a.jsonl"), 32).digest, digest(FIGURES.replace(source_image=name))

    first = index("a.png", "red")
    assert index("b.png", "red") == first
    assert not {*index("a.png", "blue")} & {*first}


def test_a_file_of_scenes_may_grow_but_not_shrink():
    def run(*prompts):
        Path("a.jsonl").write_text("\n".join(json.dumps({"prompt": prompt}) for prompt in prompts))
        return {"scenes": SceneLines.index(Path("a.jsonl"), 32)}

    claim_folder(Path("out"), run("a"))
    claim_folder(Path("out"), run("a", "b"))
    for prompts in ("a", "ac", "cab"):
        with pytest.raises(InputError, match=r"a\.jsonl has changed"):
            check_folder(Path("out"), run(*prompts))


def test_every_missing_picture_is_counted():
    Path("a.jsonl").write_text("\n".join(json.dumps({"prompt": "", "source_image": f"{name}.jpg"}) for name in "aab"))
    with pytest.raises(InputError, match=r"2 in all: a\.jpg \(line 1\), b\.jpg \(line 3\)"):
        SceneLines.index(Path("a.jsonl"), 32)


def test_a_new_field_with_a_default_changes_no_identity():
    class LaterRegion(Region):
        novelty: int = 3

    class LaterSettings(Settings):
        novelty: int = 3

    def names(region, settings, **new):
        filled = settings(**dict(settings(steps=4, **new)))
        return digest(region(phrase="a", box=(0, 0, 1, 1), **new)), digest(changed_fields(filled))

    assert names(LaterRegion, LaterSettings) == names(Region, Settings)
    assert not {*names(LaterRegion, LaterSettings, novelty=4)} & {*names(Region, Settings)}


def test_a_model_on_another_drive_keeps_its_absolute_path(monkeypatch):
    monkeypatch.setattr(source, "os", SimpleNamespace(path=ntpath, sep="\\"))
    folder = SimpleNamespace(resolve=lambda: PureWindowsPath(r"C:\work\out"))
    assert source.relative_path(r"D:\models\a.safetensors", folder) == "D:/models/a.safetensors"
    assert source.relative_path(r"C:\work\a.safetensors", folder) == "../a.safetensors"


def test_an_image_is_saved_although_its_model_is_on_another_drive(reground, monkeypatch):
    def across_drives(path, start=".", real=os.path.relpath):
        return ntpath.relpath("D:/model", "C:/out") if "gligen-2023" in str(path) else real(path, start)

    monkeypatch.setattr(os.path, "relpath", across_drives)
    assert reground("generate", "a cat", "--model", DATA / "gligen-2023", "--steps", 1, "--no-safety-checker")[0] == 0
    assert reground("generate", "--scene", "out.png", "-o", "again.png", "--no-safety-checker")[0] == 0


def test_a_record_does_not_name_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    shared = ModelSource(model=str(tmp_path / "alice" / "model")).relative_to(tmp_path / "out")
    assert (shared.model, shared.canonical().model) == ("~/model", str(tmp_path / "alice" / "model"))


def test_a_data_set_of_the_first_release_keeps_its_defaults_after_its_record_is_upgraded():
    folder = Path(shutil.copytree(STORED / "dataset-1", "old"), "dataset")

    def run(**changes):
        given = Settings(verify=True, attempts=3, classes=["blue cross", "red ring"], seed=0, **changes)
        lines = SceneLines.index(Path("old/scenes.jsonl"), 32)
        return {"scenes": lines, "settings": resumed_settings(folder, given), "model": SHAPES, "safety_checker": True}

    for version in (1, 3):
        assert json.loads((folder / "run.json").read_text())["version"] == version
        assert {"wiring": "sequential", "methods": ()}.items() <= run()["settings"].given.items()
        for other in (run(steps=3), run() | {"model": ModelSource()}, run() | {"safety_checker": False}):
            with pytest.raises(InputError, match="made with other"):
                check_folder(folder, other)
        claim_folder(folder, run())


def test_an_unfinished_data_set_of_the_first_release_gets_the_image_that_it_lacked(reground):
    folder = Path(shutil.copytree(STORED / "dataset-1", "old"), "dataset")
    entries = json.loads((folder / "records/000000.json").read_text())
    lost = entries.pop("2")["file"]
    (folder / "records/000000.json").write_text(json.dumps(entries))
    for name in (lost, "summary.json", "annotations.json"):
        (folder / name).unlink()
    assert reground("dataset", "old/scenes.jsonl", "-o", folder, "--model", "shapes")[0] == 0
    assert levels_apart(Image.open(folder / lost), Image.open(STORED / "dataset-1/resumed.png")) <= 2


def test_an_evaluation_of_the_first_release_is_known_by_its_images():
    folder = Path(shutil.copytree(STORED / "evaluation-1", "old"))
    scenes = [read_scenes(path)[0] for path in sorted(folder.glob("46e2c21cbda7/*.png"))]
    run = {"benchmark": "shapes", "model": SHAPES, "judges": {"detector": "shapes"}, "cases": scenes}
    for cases in (scenes[::-1], scenes[:1]):
        with pytest.raises(InputError, match="other cases"):
            check_folder(folder, run | {"cases": cases})
    claim_folder(folder, run)
    assert resumed_settings(folder, Settings()).wiring == "sequential"


def test_the_settings_of_an_old_image_mean_what_they_meant():
    fields = json.loads(Image.open(STORED / "image-1.png").text["reground"])
    fields["settings"] |= {"cfg": 0, "seed": 2**32 + 5}
    old, new = Record(**fields).settings, Record(**fields | {"version": 2}).settings
    assert (0 < old.cfg < 1e-6, old.seed, old.allow_extras, old.crop) == (True, 5, True, False)
    assert (new.cfg, new.seed, new.allow_extras, new.crop) == (0, 2**32 + 5, False, True)


def test_a_deleted_image_can_stay_out_and_a_truncated_one_is_made_again():
    [remaking], [chunk] = chunks_of(Path(), 3), chunks_of(Path(), 3, remakes_deleted=False)
    for index in range(3):
        Image.linear_gradient("L").save(f"{index}.png")
    chunk.write({index: {"file": f"{index}.png"} for index in range(3)})
    Path("0.png").rename("aside.png")
    Path("1.png").write_bytes(Path("1.png").read_bytes()[:200])
    assert chunk.forget_truncated() == [Path("1.png")]
    assert ([*remaking.entries()], chunk.left()) == ([2], 1)
    assert chunk.entries()[0] == {"file": None, "deleted": "0.png"}
    chunk.write(chunk.entries())
    Path("aside.png").rename("0.png")
    assert chunk.entries()[0] == {"file": "0.png"}
