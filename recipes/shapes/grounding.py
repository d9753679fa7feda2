"""What the grounding layers are trained on."""

from itertools import accumulate
from pathlib import Path
from random import Random

from base import BATCH
from data import caption, phrase
from latents import TrainingSet
from torch import Tensor, manual_seed

from reground import Region, Scene
from reground.backbones.unet.backbone import UNetBackbone
from reground.shapes.world import Picture
from reground.training.grounding import add_grounding, train_grounding


def ground(work: Path, base: UNetBackbone, training_set: TrainingSet, rounds: list[int]) -> UNetBackbone:
    """Train in GLIGEN's own, sequential wiring. As with the published weights, parallel wiring is never trained."""

    def batch_at(step: int) -> tuple[Tensor, list[Scene]]:
        rng = Random(f"grounding {step}")
        latents, pictures = training_set.batch(rng, BATCH)
        return latents, [annotated(rng, picture) for picture in pictures]

    manual_seed(0)
    model = add_grounding(base)
    # Each round goes on from the one before, with the learning rate raised again and then lowered.
    for steps in accumulate(rounds):
        train_grounding(
            model, batch_at, steps=steps, learning_rate=2e-3, pointing_steps=500, checkpoint=work / "grounding.pt"
        )
    return model


def annotated(rng: Random, picture: Picture) -> Scene:
    """As in real grounding data, some objects have no box and some boxes are not in the caption."""
    if rng.random() < 0.07:
        return Scene(prompt="")
    unboxed_share = 0.4 if rng.random() < 0.25 else 0.0
    regions = [
        Region(phrase=phrase(rng, figure, picture, bare_share=0.2), box=figure.box)
        for figure in picture.figures
        if rng.random() >= unboxed_share
    ]
    return Scene(prompt="" if rng.random() < 0.05 else caption(rng, picture), regions=regions)
