"""`reground train` on a transformer."""

import json

import pytest
from flux_families import loaded, saved
from PIL import Image
from safetensors.torch import load_file
from support import PETS, gap, latents, load

from reground import Scene
from reground.training import fit, run

SMALL = {"width": 16, "height": 16, "steps": 1}


@pytest.fixture
def train(reground, tmp_path):
    Image.new("RGB", (32, 32), "red").save(tmp_path / "cat.png")
    coco = {
        "images": [{"id": 1, "file_name": "cat.png", "width": 32, "height": 32}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 16, 16]}],
    }
    (tmp_path / "cats.json").write_text(json.dumps(coco))

    def train(family, *flags):
        common = ["--batch-size", 1, "--steps", 2, "--learning-rate", 0.5]
        return reground("train", tmp_path / "cats.json", "--model", saved(family), *common, *flags)

    return train


@pytest.mark.parametrize("family", ["klein", "flux1-dev"])
def test_the_file_is_an_adapter_that_wants_unpadded_phrases(train, family):
    assert train(family)[0] == 0
    trained = load(saved(family), grounding="grounding.safetensors")
    assert trained.model.traits.grounded
    assert not trained(PETS, **SMALL).settings.pad_phrases
    assert gap(*(latents(pipeline, Scene(prompt="a cat"), **SMALL) for pipeline in (trained, loaded(family)))) > 1e-3


def test_training_goes_on_from_an_adapter(train):
    train("klein", "-o", "first.safetensors")
    train("klein", "--grounding", "first.safetensors", "--learning-rate", 1e-3, "--seed", 1)
    first, second = load_file("first.safetensors"), load_file("grounding.safetensors")
    assert first.keys() == second.keys()
    assert 0 < max(gap(second[name], first[name]) for name in first) < 0.05


def test_a_run_resumes_to_the_same_file_but_not_on_other_pictures(train, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    train("klein", "-o", "whole.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(run, "adapter_file", full)
        status, _, errors = train("klein")
    assert (status, "Cannot write grounding.safetensors: No space left" in errors) == (1, True)

    Image.new("RGB", (32, 32), "blue").save(tmp_path / "cat.png")
    assert "begun with other pictures" in train("klein")[2]
    Image.new("RGB", (32, 32), "red").save(tmp_path / "cat.png")
    monkeypatch.setattr(fit._Objective, "forward", None)  # no step is left to take
    assert train("klein")[0] == 0
    whole, resumed = load_file("whole.safetensors"), load_file("grounding.safetensors")
    assert all(whole[name].equal(resumed[name]) for name in whole)


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [("flux3", [], "takes no adapter"), ("klein", ["--wiring", "parallel"], "no parallel wiring")],
)
def test_what_cannot_be_trained_is_refused(train, family, flags, message):
    status, _, errors = train(family, *flags)
    assert (status, message in errors) == (2, True)
