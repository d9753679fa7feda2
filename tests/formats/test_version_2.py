"""What release 0.2.0 stored keeps that release's defaults for `shapes`."""

import json
import shutil
from io import BytesIO
from pathlib import Path

import httpx
import pytest
from PIL import Image
from studio_server import serving
from support import DATA, levels_apart

STORED = DATA / "stored/release-0.2.0"


@pytest.fixture(autouse=True)
def _copied(reground):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def is_as_stored(path, stored=None):
    return levels_apart(Image.open(path), Image.open(STORED / (stored or path))) <= 2


def test_an_image_is_made_again_and_a_new_one_is_not_the_same(reground):
    assert reground("generate", "--scene", "generate/000000.png")[0] == 0
    assert is_as_stored("out.png", "generate/000000.png")
    assert reground("generate", "--scene", "scenes.jsonl", "-o", "new", "--seed", 0, "--model", "shapes")[0] == 0
    assert not is_as_stored("new/000000.png", "generate/000000.png")


@pytest.mark.parametrize("records", [True, False])
def test_a_folder_of_images_resumes(reground, records):
    if not records:
        shutil.rmtree("generate/.run")
    for name in ("generate/000001.png", "generate/000000.png"):  # the second time from the folder's new records
        Path(name).unlink()
        status, output, errors = reground("generate", "--scene", "scenes.jsonl", "-o", "generate", "--model", "shapes")
        assert (status, output.count("kept")) == (0, 1), errors
        assert is_as_stored(name)


def test_a_data_set_resumes(reground):
    command = ("dataset", "scenes.jsonl", "-o", "dataset", "--seed", 0, "--no-verify", "--remake", "--model", "shapes")
    for name in ("dataset/images/000001.png", "dataset/images/000000.png"):
        Path(name).unlink()
        status, _, errors = reground(*command)
        assert status == 0, errors
        assert is_as_stored(name)
    assert "made with other settings" in reground(*command, "--steps", 8)[2]


def test_an_evaluation_resumes_in_its_own_row(reground):
    folder = "reground-parallel-gamma-1-bind"
    command = ("evaluate", "images", "scenes.jsonl", "-o", "evaluation", "--model", "shapes", "--json")
    for name in (f"evaluation/{folder}/000001.png", f"evaluation/{folder}/000000.png"):
        Path(name).unlink()
        _, output, _ = reground(*command, "--wirings", "parallel", "--methods", "bind")
        assert [row["folder"] for row in json.loads(output)["variants"]] == [folder]
        assert is_as_stored(name)


def test_a_comparison_in_the_history_is_made_again(shapes):
    with serving(shapes, Path("studio")) as address, httpx.Client(base_url=address, timeout=60) as api:
        [old] = api.get("/api/history").json()
        job = api.post("/api/jobs", json=api.get(f"/api/history/{old['id']}/request").json()).json()
        pictures = api.get(f"/api/jobs/{job['id']}?wait=60").json()["entry"]["pictures"]
        assert len(pictures) == 2
        for number, picture in enumerate(pictures):
            assert is_as_stored(BytesIO(api.get(picture["url"]).content), f"studio/{old['id']}/{number}.png")
