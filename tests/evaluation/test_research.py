"""A researcher's job: their scenes, their loss, sweeps, other programs' pictures, and tables that grow."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image
from ray_cluster import two_nodes
from support import DATA, FIGURES, ROOT, levels_apart
from user_plugin import INSIDE

from reground import InputError, Region, Scene, Settings
from reground.evaluation.api import evaluate
from reground.formats.images import read_record
from reground.methods import Loss
from reground.pipeline import Pipeline
from reground.shapes.world import Figure, Picture, render

RING = Scene(prompt="a green ring on sand", regions=[Region(phrase="green ring", box=(0.2, 0.2, 0.7, 0.7))])
SCENES = [FIGURES, RING]
QUICK = Settings(steps=2, wiring="sequential", methods=())


@pytest.fixture
def table(reground):
    """Evaluates two scenes in the folder `run`, and gives the rows by label, or the message that refuses them."""
    Path("scenes.jsonl").write_text("".join(scene.model_dump_json() + "\n" for scene in SCENES))

    def run(*flags):
        command = ("evaluate", "images", "scenes.jsonl", "--model", "shapes", "-o", "run", "--json")
        status, output, errors = reground(*command, *flags)
        return errors if status else {row["label"]: row for row in json.loads(output)["variants"]}

    return run


@pytest.fixture
def drawn(monkeypatch):
    """The seed of each image that has been finished."""
    run, seeds = Pipeline.run, []

    def counting(*arguments, **options):
        for result in run(*arguments, **options):
            seeds.append(result.seed)
            yield result

    monkeypatch.setattr(Pipeline, "run", counting)
    return seeds


def test_rows_accumulate_and_labels_name_what_differs(table, drawn):
    first = table("--preset", "gligen", "--steps", 2, "--methods", "none")
    assert list(first) == ["GLIGEN (sequential), gamma 0.3"]
    table("--gammas", 0, "--steps", 2, "--methods", "none")
    rows = table("--wiring", "sequential", "--gamma", 0.3, "--steps", 2, "--methods", "none", "--sweep", "cfg=1.5,3")
    assert {label: row["folder"] for label, row in rows.items()} == {
        "GLIGEN (sequential), gamma 0.3, cfg 1.5": "gligen-sequential-gamma-0.3",
        "no grounding, cfg 1.5": "no-grounding",
        "GLIGEN (sequential), gamma 0.3, cfg 3": "gligen-sequential-gamma-0.3-cfg-3",
    }
    assert (len(drawn), next(iter(rows.values()))["scores"]) == (6, next(iter(first.values()))["scores"])
    shutil.rmtree("run/no-grounding")
    assert len(table("--preset", "gligen", "--steps", 2, "--methods", "none")) == 2


def test_more_seeds_add_images_and_keep_the_first(shapes, tmp_path, drawn):
    evaluate(shapes, [FIGURES, RING.replace(seed=100)], [QUICK, QUICK.replace(gamma=0)], tmp_path)
    rows = evaluate(shapes, [FIGURES, RING.replace(seed=100)], QUICK, tmp_path, seeds=2)
    assert drawn == [0, 100, 0, 100, 2, 102]
    assert [row["label"] for row in rows] == ["GLIGEN (sequential), gamma 1, seeds 2", "no grounding, seeds 1"]
    assert len(json.loads((tmp_path / "truth.json").read_text())["images"]) == 4


def test_a_variants_own_folder_scores_the_same_as_pictures(table, drawn):
    [row] = table("--gammas", 1, "--steps", 6, "--seeds", 2).values()
    _, again = table("--images", Path("run", row["folder"]), "--seeds", 2).values()
    assert (again["scores"], again["seeds"], again["settings"], len(drawn)) == (row["scores"], 2, None, 4)
    assert row["scores"]["mean_iou"]["value"] > 30
    assert "another scene than case 0" in table("--images", Path("run", row["folder"]), "--limit", 1, "--seeds", 4)


def test_pictures_from_elsewhere_are_known_by_name_and_content(table):
    def save(name, scene):
        figures = [Figure(*region.phrase.split()[::-1], region.box) for region in scene.regions]
        render(Picture(tuple(figures), "snow"), (128, 128)).save(Path("theirs", name))

    Path("theirs").mkdir()
    save("sample_1.jpg", FIGURES)
    assert "theirs has 0 pictures for case 0" in table("--images", "theirs")
    save("sample_2.png", RING)
    assert table("--images", "theirs")["theirs"]["scores"]["instance_success"]["value"] == 100
    save("sample_2.png", FIGURES)
    right, wrong = table("--images", "theirs").values()
    assert right["label"] != wrong["label"]
    assert [wrong["scores"][f"instance_success{group}"]["value"] for group in ("", " medium", " large")] == [
        pytest.approx(200 / 3),
        100,
        0,
    ]
    Path("theirs/sample_2.png").write_text("no picture")
    assert "sample_2.png" in table("--images", "theirs")


def test_a_plugin_is_swept_recorded_and_drawn_again_when_it_changes(table, plugin, drawn):
    flags = ("--plugin", plugin, "--gamma", 0, "--steps", 2, "--methods", "none", "inside")
    rows = table(*flags, "--sweep", "weight=1,3")
    assert list(rows) == ["no grounding", "no grounding + inside:weight=1", "no grounding + inside:weight=3"]
    assert read_record(Path("run/no-grounding-inside-weight-3/000000.png")).settings.methods == ("inside:weight=3.0",)

    plugin.write_text(INSIDE.replace("sharpness=10", "sharpness=20"))
    labels = list(table(*flags, "--sweep", "weight=3"))
    assert (["earlier source" in label for label in labels], len(drawn)) == ([False, True, True, False], 8)


def test_a_loss_with_no_gradient_is_named_before_anything_is_drawn(table, plugin, drawn):
    plugin.write_text(INSIDE.replace("sharpness=10)", "sharpness=10).detach()"))
    assert "inside must give one number" in table("--plugin", plugin, "--steps", 2, "--methods", "none", "inside")
    assert (drawn, Path("run").exists()) == ([], False)


def test_python_methods_without_names_are_kept_apart(shapes, tmp_path):
    class Dim(Loss):
        weight: float = 1.0

        def loss(self, maps, layout):
            return self.weight * maps.tokens().amax()

    rows = evaluate(shapes, [RING], {"ours": QUICK.replace(methods=[Dim()])}, tmp_path, sweep={"weight": [1, 2]})
    assert [row["label"].split(" + ") for row in rows] == [
        ["ours: GLIGEN (sequential), gamma 1", f"python:Dim:weight={weight}"] for weight in (1.0, 2.0)
    ]
    unnamed = [
        QUICK.replace(methods=[loss]) for loss in (lambda m, _: m.tokens().sum(), lambda m, _: m.tokens().amax())
    ]
    with pytest.raises(InputError, match="Register each"):
        evaluate(shapes, [RING], unnamed, tmp_path)


def test_the_tables_hold_the_scores_and_text_stays_text(shapes, tmp_path):
    titles = ['=HYPERLINK("x") é', "50% <b>&_{\\"]
    rows = evaluate(
        shapes, SCENES, dict(zip(titles, [QUICK, QUICK.replace(gamma=0)], strict=True)), tmp_path, baseline=2
    )
    first, second = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert [first["label"], second["label"]] == [f"'{title}" for title in titles]
    score = rows[0]["scores"]["mean_iou"]
    columns = ["mean_iou", "mean_iou_low", "mean_iou_high", "mean_iou_difference_low", "mean_iou_difference_high"]
    assert [float(first[column]) for column in columns] == pytest.approx(
        [score["value"], *score["interval"], *score["difference_interval"]], abs=1e-4
    )
    assert (float(second["mean_iou_difference_high"]), float(second["gamma"])) == (0, 0)
    latex = (tmp_path / "results.tex").read_text("utf-8")
    assert r"{50\% \textless{}b\textgreater{}\&\_\{\textbackslash{}} & " in latex
    assert f"{score['value']:.1f} {{\\scriptsize [{score['interval'][0]:.1f}, " in latex
    assert set(titles) < set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


def test_variants_of_different_sizes_each_have_their_truth(shapes, tmp_path):
    rows = evaluate(shapes, [RING], QUICK, tmp_path, sweep={"width": [96, 160]})
    truths = [json.loads((folder / "truth.json").read_text()) for folder in (tmp_path, tmp_path / rows[1]["folder"])]
    assert [truth["annotations"][0]["bbox"][2] for truth in truths] == pytest.approx([48, 80])
    assert Image.open(tmp_path / rows[1]["folder"] / "000000.png").width == 160


def test_a_folder_of_the_first_release_resumes_with_no_image_made_again(reground, drawn):
    folder = Path(shutil.copytree(DATA / "stored" / "evaluation-1", "old"))
    before = json.loads((folder / "results.json").read_text())["variants"]
    command = ("evaluate", "images", "shapes", "--limit", 2, "--steps", before[0]["settings"]["steps"], "-o", "old")
    for row in before:
        after = json.loads(reground(*command, "--gammas", row["settings"]["gamma"], "--json")[1])["variants"]
        assert ([(row["label"], row["folder"]) for row in after], drawn) == (
            [(row["label"], row["folder"]) for row in before],
            [],
        )
    for old, new in zip(before, after, strict=True):
        assert {name: new["scores"][name]["value"] for name in old["scores"]} == pytest.approx(
            {name: score["value"] for name, score in old["scores"].items()}
        )


def test_replaced_weights_or_scenes_are_refused(table):
    flags = (
        "--model",
        shutil.copytree(ROOT / "src/reground/shapes/model", "mine"),
        "--metrics",
        "--gammas",
        1,
        "--steps",
        1,
    )
    assert len(table(*flags)) == 1
    assert "other cases" in table(*flags, "--limit", 1)
    weights = Path("mine/unet/diffusion_pytorch_model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "other model weights" in table(*flags)


@pytest.mark.slow
def test_a_plugin_draws_the_same_on_a_ray_cluster(table, plugin, tmp_path):
    flags = ["--plugin", plugin, "--gamma", "0", "--steps", "4", "--methods", "inside:weight=3"]
    command = [sys.executable, "-m", "reground", "evaluate", "images", "scenes.jsonl", "--model", "shapes", "--json"]
    with two_nodes(tmp_path) as (address, environment, _):
        driver = subprocess.run([*command, *flags, "--ray", address], env=environment, capture_output=True, text=True)
    assert driver.returncode == 0, driver.stderr
    [there], [here] = json.loads(driver.stdout)["variants"], table(*flags).values()
    assert there["label"] == here["label"] == "no grounding + inside:weight=3"
    images = [Image.open(Path(folder, here["folder"], "000000.png")) for folder in ("evaluation-scenes", "run")]
    assert levels_apart(*images) <= 2
