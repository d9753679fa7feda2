"""The bundled transformer, under each command."""

import io
import json
from pathlib import Path
from random import Random

import httpx
import pytest
import torch
from diffusers import Flux2KleinPipeline
from PIL import Image
from studio_server import serving
from support import FIGURES, levels_apart, load

from reground import Region, Scene
from reground.formats.scenes import scene_json
from reground.shapes.world import Picture, random_picture, render, scene_of
from reground.verification.shapes import detect
from reground.weights.hub import find_folder

FOLDER = find_folder("shapes-flux", None, ())
MODEL = ["--model", "shapes-flux", "--device", "cpu", "--seed", 0]


@pytest.fixture(scope="module")
def flux():
    return load("shapes-flux")


def labels(image):
    return sorted(figure.label for figure in detect(image))


def test_it_is_under_8_mb():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) < 8e6


def test_without_its_adapter_it_is_diffusers_own_klein():
    peer = Flux2KleinPipeline.from_pretrained(FOLDER, dtype=torch.float32)
    options = {"max_sequence_length": 32, "text_encoder_out_layers": (1, 2, 3), "width": 160, "height": 96}
    theirs = peer(prompt=FIGURES.prompt, num_inference_steps=4, generator=torch.Generator().manual_seed(0), **options)
    ours = load("shapes-flux", grounding="none")(
        Scene(prompt=FIGURES.prompt), sampler="euler", steps=4, cfg=4, seed=0, width=160, height=96
    )
    assert levels_apart(ours.image, theirs.images[0]) <= 1


def test_the_adapter_places_figures(flux):
    scenes = [scene_of(random_picture(Random(number), 3)) for number in range(8)]

    def found(**settings):
        results = flux.stream(scenes, seed=0, verify=True, **settings)
        return sum(region.found for result in results for region in result.verification.regions)

    assert found() >= 18
    assert found(gamma=0, methods=[]) <= 6


def test_a_nearer_layer_wins_the_overlap(flux):
    def colour(near):
        regions = [
            Region(phrase="red square", box=(0.1, 0.1, 0.65, 0.65), layer=int(near == "red")),
            Region(phrase="blue square", box=(0.35, 0.35, 0.9, 0.9), layer=int(near == "blue")),
        ]
        scene = Scene(prompt="a red square and a blue square on snow", regions=regions)
        red, _, blue = flux(scene, seed=0).image.getpixel((64, 64))
        return "red" if red > blue else "blue"

    assert [colour("red"), colour("blue")] == ["red", "blue"]


def test_it_paints_into_a_picture(reground):
    render(Picture((), "sand")).save("sand.png")
    box = ["--box", "blue square", 0.5, 0.5, 0.9, 0.9]
    assert reground("generate", "a blue square on sand", *box, "--image", "sand.png", *MODEL)[0] == 0
    painted = Image.open("out.png").convert("RGB")
    assert labels(painted) == ["blue square"]
    assert levels_apart(painted.crop((0, 0, 40, 128)), Image.open("sand.png").crop((0, 0, 40, 128))) == 0


def test_it_makes_a_data_set(reground):
    Path("scenes.jsonl").write_text(f"{json.dumps(scene_json(FIGURES))}\n" * 2)
    assert reground("dataset", "scenes.jsonl", "-o", "set", "--attempts", 3, *MODEL)[0] == 0
    assert len(json.loads(Path("set/annotations.json").read_text())["annotations"]) == 4


def test_it_is_evaluated(reground):
    status, _, errors = reground("evaluate", "images", "shapes", "--limit", 2, "-o", "run", *MODEL)
    assert status == 0, errors
    assert len(Path("run/results.csv").read_text().splitlines()) > 1


def test_it_is_compared(reground):
    Path("scene.json").write_text(json.dumps(scene_json(FIGURES)))
    status, _, errors = reground("compare", "--scene", "scene.json", "-o", "sheet.png", *MODEL)
    assert status == 0, errors
    assert Image.open("sheet.png").width > 2 * 128


def test_the_studio_draws_with_it(flux, tmp_path):
    with serving(flux, tmp_path) as address, httpx.Client(base_url=address, timeout=120) as api:
        job = api.post("/api/jobs", json={"scene": scene_json(FIGURES), "settings": {"seed": 0}}).json()
        entry = api.get(f"/api/jobs/{job['id']}", params={"wait": 60}).json()["entry"]
        image = Image.open(io.BytesIO(api.get(entry["pictures"][0]["url"]).content))
    assert levels_apart(image, flux(FIGURES, seed=0).image) <= 1
