"""Training pictures, and captions that are as incomplete as people's."""

from dataclasses import replace
from random import Random

import numpy as np
import torch
from torch import Tensor

from reground.shapes.world import MOST_FIGURES, Figure, Picture, describe, random_picture, render


def training_picture(rng: Random, size: tuple[int, int] = (128, 128)) -> Picture:
    overlap = 0.25 if rng.random() < 0.15 else 0.0
    picture = random_picture(rng, rng.randint(1, MOST_FIGURES), aspect=size[0] / size[1], overlap=overlap)
    return replace(picture, black_and_white=rng.random() < 0.1)


def pixels(pictures: list[Picture], size: tuple[int, int] = (128, 128)) -> Tensor:
    """A channels-last batch with values from -1 to 1."""
    images = np.stack([np.asarray(render(picture, size)) for picture in pictures])
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1


def phrase(rng: Random, figure: Figure, picture: Picture, bare_share: float) -> str:
    """Black-and-white figures are named with a colour now and then, so that the style must win over it."""
    bare = rng.random() < (0.3 if picture.black_and_white else bare_share)
    return figure.shape if bare else figure.phrase


def caption(rng: Random, picture: Picture) -> str:
    figures = rng.sample(picture.figures, len(picture.figures))
    if rng.random() < 0.2:
        figures = figures[: rng.randrange(len(figures))]
    bare_share = 0.5 if rng.random() < 0.1 else 0.0
    phrases = [phrase(rng, figure, picture, bare_share) for figure in figures]
    text = describe(phrases, picture.background if rng.random() < 0.9 else None, picture.black_and_white)
    for usual, others in _REWORDINGS.items():
        if rng.random() < 0.15:
            text = f" {text}".replace(usual, rng.choice(others)).strip()
    return text + "." if rng.random() < 0.05 else text


_REWORDINGS = {
    " a ": [" one ", " the ", " "],
    ", ": [" and ", " with "],
    " at ": [" on ", " in the "],
    " on ": [" on the ", " in "],
}
