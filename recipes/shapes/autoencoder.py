"""The VAE: 128 px pictures to 16 x 16 latents and back."""

from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from data import pixels, training_picture
from diffusers import AutoencoderKL
from torch import Tensor

from reground.training.fit import fit


def train_autoencoder(work: Path, steps: int) -> AutoencoderKL:
    torch.manual_seed(0)
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(8, 16, 24, 48),
        layers_per_block=1,
        norm_num_groups=1,
        mid_block_add_attention=False,
        sample_size=128,
        # Twice the usual scale, so that the layout settles in the first steps, as it does in Stable Diffusion.
        scaling_factor=2.0,
    ).to(memory_format=torch.channels_last)

    def losses_at(step: int) -> dict[str, Tensor]:
        torch.manual_seed(step)
        # Crops give four times the steps. Whole pictures settle the norm layers at the end.
        images = _batch(step, side=64, count=6) if step < 0.85 * steps else _batch(step, side=128, count=3)
        latents = vae.encode(images).latent_dist.mean
        decoded = vae.decode(latents + 0.05 * torch.randn_like(latents)).sample
        # Tying three channels to the mean colour fixes the scale and keeps the latent smooth.
        colour = F.mse_loss(latents[:, :3], 1.5 * F.avg_pool2d(images, 8))
        return {"pixels": _pixel_loss(decoded, images), "latent": 0.1 * colour + 0.003 * latents[:, 3].square().mean()}

    fit(vae, losses_at, steps=steps, learning_rate=4e-3, checkpoint=work / "autoencoder.pt")
    return vae.requires_grad_(False)


def _batch(step: int, side: int, count: int) -> Tensor:
    rng = Random(f"autoencoder {step}")
    images = pixels([training_picture(rng) for _ in range(count)])
    top, left = rng.randint(0, 128 - side), rng.randint(0, 128 - side)
    return images[..., top : top + side, left : left + side].contiguous(memory_format=torch.channels_last)


def _pixel_loss(decoded: Tensor, images: Tensor) -> Tensor:
    return F.l1_loss(decoded, images) + 2 * F.mse_loss(decoded, images)
