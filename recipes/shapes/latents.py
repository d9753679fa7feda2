"""The training set, encoded once."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from data import pixels, training_picture
from diffusers import AutoencoderKL
from torch import Tensor

from reground.formats.files import atomic_write
from reground.shapes.world import Picture

# Each size with its share of the pictures and of the batches.
SIZES = {(128, 128): 0.8, (192, 128): 0.05, (128, 192): 0.05, (160, 96): 0.035, (96, 160): 0.035, (160, 160): 0.03}


@dataclass
class TrainingSet:
    pictures: dict[tuple[int, int], list[Picture]]
    latents: dict[tuple[int, int], Tensor]

    def batch(self, rng: Random, count: int) -> tuple[Tensor, list[Picture]]:
        """Pictures of one size, with about as many pixels as `count` square ones."""
        [size] = rng.choices(list(SIZES), list(SIZES.values()))
        rows = rng.choices(range(len(self.pictures[size])), k=round(count * 128**2 / (size[0] * size[1])))
        return self.latents[size][rows], [self.pictures[size][row] for row in rows]


def encode_training_set(work: Path, vae: AutoencoderKL, count: int) -> TrainingSet:
    rng = Random("training set")
    pictures = {
        size: [training_picture(rng, size) for _ in range(1 + int(count * share))] for size, share in SIZES.items()
    }
    cache = work / "latents.pt"
    if not cache.exists():
        latents = {size: _encode(vae, pictures[size], size) for size in SIZES}
        with atomic_write(cache, overwrite=False) as file:
            torch.save(latents, file)
    latents = torch.load(cache, weights_only=True)
    return TrainingSet(pictures, {size: own * vae.config.scaling_factor for size, own in latents.items()})


def _encode(vae: AutoencoderKL, pictures: list[Picture], size: tuple[int, int]) -> Tensor:
    chunks = (pixels(pictures[start : start + 8], size) for start in range(0, len(pictures), 8))
    return torch.cat([vae.encode(chunk).latent_dist.mean.clone() for chunk in chunks])
