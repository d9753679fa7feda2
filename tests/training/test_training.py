import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import torch
from annotation_files import SIZE, written
from PIL import Image
from pretend_accelerator import PretendAccelerator
from safetensors.torch import load_file
from support import DATA, FIGURES, KITE, PETS, ROOT, load

from reground import InputError, Pipeline, ReGroundError
from reground.backbones.unet.grounding import is_grounding_weight
from reground.formats.annotations.record import Annotated, Label
from reground.shapes.world import SHAPES, random_picture, render, scene_of
from reground.spec.boxes import in_pixels
from reground.training import fit, grounding
from reground.training.examples import Examples
from reground.training.grounding import add_grounding, train_grounding
from reground.training.muon import orthogonalise

LATENTS = torch.randn(2, 4, 16, 16, generator=torch.Generator().manual_seed(0))


def trained(base, batch_at, **options):
    torch.manual_seed(0)
    model = add_grounding(base)
    before = {name: weight.clone() for name, weight in model.unet.module.state_dict().items()}
    train_grounding(model, batch_at, steps=4, learning_rate=1e-2, pointing_steps=2, **options)
    return before, model.unet.module.state_dict()


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_every_grounding_weight_is_trained_and_no_other(plain, prediction):
    base = replace(plain.model, schedule=plain.model.schedule | {"prediction_type": prediction})
    before, after = trained(base, lambda step: (LATENTS, [PETS, KITE]))
    assert {name for name in before if not torch.equal(before[name], after[name])} == set(
        filter(is_grounding_weight, before)
    )


def test_grounding_layers_are_added_without_a_second_u_net(plain):
    gated = add_grounding(plain.model).unet.module.state_dict()
    assert all(gated[name].is_set_to(weight) for name, weight in plain.model.unet.module.state_dict().items())


def test_training_runs_on_a_device_as_strict_as_mps():
    base = load(DATA / "sd-2023", safety_checker=False).model
    for module in (base.unet.module, base.text.encoder):
        module.to("meta")
    with PretendAccelerator():
        model = add_grounding(base)
        train_grounding(model, lambda step: (LATENTS, [PETS, KITE]), steps=2, learning_rate=1e-2, pointing_steps=1)
    assert all(
        weight.grad.is_meta for name, weight in model.unet.module.named_parameters() if is_grounding_weight(name)
    )


def test_the_optimisers_ask_for_no_kernel_that_only_cuda_and_the_cpu_have():
    layer = torch.nn.Linear(64, 64, device="meta")
    with PretendAccelerator():
        fit.fit(layer, lambda _: {"loss": layer(torch.ones(64, device="meta")).sum()}, steps=1, learning_rate=1e-2)
    assert layer.weight.grad.is_meta


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "no")])
def test_a_gpu_that_only_emulates_bfloat16_trains_in_float32(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation or native)
    monkeypatch.setattr(fit, "Accelerator", dict)
    assert fit.accelerator.__wrapped__() == {"mixed_precision": precision}


def fit_a_layer(steps, checkpoint):
    """The steps that were taken."""

    def losses_at(step):
        taken.append(step)
        return {"loss": layer(torch.ones(64)).square().mean()}

    layer, taken = torch.nn.Linear(64, 64), []
    fit.fit(layer, losses_at, steps=steps, learning_rate=1e-2, checkpoint=checkpoint)
    return taken


def test_a_failed_write_is_named_and_leaves_the_last_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    fit_a_layer(1, checkpoint := tmp_path / "state.pt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))  # writes then fail midway, as on a full disk
    try:
        with pytest.raises(ReGroundError, match=r"state\.pt at step 2: File too large. Make room"):
            fit_a_layer(2, checkpoint)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), fit_a_layer(3, checkpoint)) == ([checkpoint], [1, 2])


@pytest.mark.parametrize("length", [0, 3, 5000, -10])
def test_a_truncated_checkpoint_is_named_and_kept(tmp_path, length):
    fit_a_layer(1, checkpoint := tmp_path / "state.pt")
    checkpoint.write_bytes(damaged := checkpoint.read_bytes()[:length])
    with pytest.raises(InputError, match=r"state\.pt: it is damaged or cut short"):
        fit_a_layer(2, checkpoint)
    assert checkpoint.read_bytes() == damaged


def test_a_resumed_run_ends_where_an_unbroken_one_does(plain, tmp_path, monkeypatch):
    def batch_at(step):
        steps.append(step)
        if steps == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return LATENTS * (1 + step), [PETS, KITE]

    steps = []
    monkeypatch.setattr(fit, "CHECKPOINT_STEPS", 2)
    with pytest.raises(KeyboardInterrupt):
        trained(plain.model, batch_at, checkpoint=tmp_path / "a.pt")
    _, resumed = trained(plain.model, batch_at, checkpoint=tmp_path / "a.pt")
    assert steps == [0, 1, 2, 3, 2, 3]
    torch.testing.assert_close(resumed, trained(plain.model, batch_at)[1])


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muons_updates_are_nearly_orthogonal(shape):
    values = torch.linalg.svdvals(
        orthogonalise(50 * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)))
    )
    assert 0.6 < values.min() < values.max() < 1.3


def test_the_recipe_builds_a_model_like_the_bundled_one(shapes, tmp_path):
    options = ["--work", tmp_path / "work", "--output", tmp_path / "model", "--share", "0.0003"]
    subprocess.run([sys.executable, ROOT / "recipes/shapes/build.py", *options], check=True, capture_output=True)
    rebuilt = Pipeline.from_pretrained(tmp_path / "model", device="cpu")
    assert rebuilt.model.defaults == shapes.model.defaults
    assert rebuilt(FIGURES, steps=1).image.size == (128, 128)
    for ours, theirs in zip(rebuilt.model.unet.module.parameters(), shapes.model.unet.module.parameters(), strict=True):
        assert ours.shape == theirs.shape


def rendered_data_set(count):
    """As a user would have it: COCO's JSON beside a folder of pictures. Every other one is wider than the model's."""
    rng, coco = (
        Random(0),
        {"images": [], "annotations": [], "categories": [{"id": at, "name": name} for at, name in enumerate(SHAPES)]},
    )
    Path("images").mkdir()
    for number in range(count):
        size = (128 + 32 * (number % 2), 128)
        picture = random_picture(rng, 1, aspect=size[0] / size[1])
        render(picture, size).save(f"images/{number}.png")
        caption = scene_of(picture).prompt
        coco["images"].append(
            {"id": number, "file_name": f"{number}.png", "width": size[0], "height": size[1], "caption": caption}
        )
        for figure in picture.figures:
            x0, y0, x1, y1 = in_pixels(figure.box, size)
            coco["annotations"].append(
                {"image_id": number, "category_id": SHAPES.index(figure.shape), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
    Path("coco.json").write_text(json.dumps(coco))
    return ["train", "coco.json", "--model", "shapes", "--grounding", "none"]


def test_the_command_resumes_and_writes_what_grounding_loads(reground, monkeypatch):
    command = [*rendered_data_set(4), "--steps", 4, "--batch-size", 2, "--wiring", "parallel"]

    def batch(examples, number, real=Examples.batch):
        numbers.append(number)
        if numbers == [0, 1, 2]:
            raise KeyboardInterrupt
        return real(examples, number)

    numbers = []
    monkeypatch.setattr(fit, "CHECKPOINT_STEPS", 2)
    monkeypatch.setattr(Examples, "batch", batch)
    assert reground(*command)[0] == 130
    assert "steps was 4" in reground(*command, "--steps", 5)[2]
    assert (reground(*command)[0], numbers) == (0, [0, 1, 2, 2, 3])
    assert reground(*command, "-o", "unbroken.safetensors")[0] == 0
    torch.testing.assert_close(load_file("grounding.safetensors"), load_file("unbroken.safetensors"))
    assert (reground(*command)[0], Path("grounding.checkpoint").exists()) == (2, False)
    assert (
        reground(
            "generate",
            "a ring",
            "--box",
            "ring",
            0,
            0,
            1,
            1,
            "--model",
            "shapes",
            "--grounding",
            "grounding.safetensors",
            "--steps",
            1,
        )[0]
        == 0
    )


RING = "0 .5 .5 .5 .5"
COCO_RING = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": SIZE[0], "height": SIZE[1]}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [150, 50, 100, 100]}],
    "categories": [{"id": 1, "name": "ring"}],
}
ONE_STEP = ("--model", "shapes", "--template", "{objects}", "--steps", 1, "--batch-size", 2)


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        (
            {"data.yaml": "names: [ring]", "labels/train/a.txt": RING, "labels/val/a.txt": RING}
            | {"images/train/a.jpg": None, "images/val/a.jpg": None},
            ["in"],
        ),
        (
            {f"{split}/_annotations.coco.json": json.dumps(COCO_RING) for split in ("train", "valid")}
            | {"train/a.jpg": None, "valid/a.jpg": None},
            ["in"],
        ),
        ({"ann/a.txt": RING, "ann/classes.txt": "ring", "pics/a.jpg": None}, ["in/ann", "--images", "in/pics"]),
    ],
    ids=["yolo splits", "roboflow splits", "pictures elsewhere"],
)
def test_sets_train_as_their_tools_lay_them_out(reground, files, flags):
    written("in", files)
    status, _, errors = reground("train", *flags, *ONE_STEP)
    assert status == 0, errors


def test_a_folder_that_dataset_made_trains(reground):
    Path("a.jsonl").write_text(FIGURES.model_dump_json())
    flags = ("--model", "shapes", "--steps", 1, "--no-verify", "--attempts", 1, "--yolo")
    assert reground("dataset", "a.jsonl", *flags)[0] == 0
    status, _, errors = reground("train", "dataset", *ONE_STEP)
    assert status == 0, errors


def test_boxes_follow_the_crop(shapes, tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    labels = [Label("ring", (50, 20, 100, 60)), Label("cross", (0, 0, 52, 100)), Label("square", (120, 0, 180, 10))]
    examples = Examples(
        shapes.model, [Annotated("a.png", (200, 100), labels, "a ring", picture=tmp_path / "a.png")], 50
    )
    scenes = examples.batch(0)[1]
    assert {len(scene.regions) for scene in scenes} == {0, 2}
    assert max(scene.boxes for scene in scenes) == [pytest.approx((0, 0.2, 0.5, 0.6)), pytest.approx((0.7, 0, 1, 0.1))]


def test_brackets_in_a_caption_or_class_are_text(plain, tmp_path):
    Image.new("RGB", (64, 64)).save(path := tmp_path / "a.png")
    image = Annotated("a.png", (64, 64), [Label("bat (animal)", (0, 0, 32, 32))], "a bat (asleep)", picture=path)
    scene = next(scene for scene in Examples(plain.model, [image], 8).batch(0)[1] if scene.regions)
    assert (scene.prompt, scene.regions[0].phrase) == (r"a bat \(asleep\)", r"bat \(animal\)")


@pytest.mark.parametrize(
    ("damage", "message"),
    [(Path.unlink, "no images named 1.png"), (Image.new("RGB", (128, 160)).save, "was annotated as 160 x 128")],
)
def test_a_missing_or_turned_picture_is_named_before_training(reground, damage, message):
    command = rendered_data_set(2)
    damage(Path("images/1.png"))
    status, _, errors = reground(*command)
    assert (status, message in errors) == (2, True)


@pytest.mark.slow
def test_two_processes_average_their_gradients(reground, monkeypatch):
    command = [*rendered_data_set(8), "--steps", "4", "--batch-size", "2"]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "-m",
        "reground",
    ]
    subprocess.run([*launch, *command], check=True, env=os.environ | {"ACCELERATE_USE_CPU": "1"}, timeout=300)

    def distance_from_one_process(ranks):
        """It takes the batches of `ranks` in turn, and minimises the mean of their losses."""

        def fit_mean(module, losses_at, **options):
            def mean_at(step):
                losses = []
                for processes.process_index in ranks:
                    losses.append(sum(losses_at(step).values()))
                return {"mean": sum(losses) / len(ranks)}

            fit.fit(module, mean_at, **options)

        processes = SimpleNamespace(num_processes=2)
        monkeypatch.setattr(grounding, "accelerator", lambda: processes)
        monkeypatch.setattr(grounding, "fit", fit_mean)
        assert reground(*command, "-o", "alone.safetensors", "--force")[0] == 0
        shared, alone = load_file("grounding.safetensors"), load_file("alone.safetensors")
        return sum(float((shared[name] - alone[name]).abs().sum()) for name in shared)

    both, first = distance_from_one_process([0, 1]), distance_from_one_process([0])
    print(f"The weights are {both:.3g} from those of both batches, and {first:.3g} from those of the first alone")
    assert both < first / 100


@pytest.mark.slow
def test_training_teaches_a_plain_model_to_follow_boxes(reground):
    assert reground(*rendered_data_set(400), "--steps", 600, "--batch-size", 16)[0] == 0
    pipeline = Pipeline.from_pretrained("shapes", grounding="grounding.safetensors", device="cpu")
    scenes = [scene_of(random_picture(Random(f"unseen {number}"), 1)) for number in range(100)]
    scenes = [scene.replace(regions=[r.replace(phrase=r.phrase.split()[1]) for r in scene.regions]) for scene in scenes]
    before, after = (
        sum(result.verification.passed for result in pipeline.stream(scenes, seed=0, gamma=gamma, verify=True))
        for gamma in (0, 1)
    )
    print(f"{before} of 100 figures were in their boxes before, and {after} after")
    assert after > before + 30
