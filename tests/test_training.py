import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from support import FIGURES, KITE, PETS, ROOT

from reground import Pipeline
from reground.models.grounding import is_grounding_weight
from reground.training import fit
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
    assert all(torch.equal(after[name], weight) for name, weight in base.unet.module.state_dict().items())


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
