"""The text-to-image U-Net, which never sees a box."""

from pathlib import Path
from random import Random

import torch
from data import caption
from diffusers import DDPMScheduler, UNet2DConditionModel
from latents import TrainingSet
from readouts import Readouts
from text import WIDTH
from torch import Tensor, nn

from reground.backbones.unet.network import UNet
from reground.backbones.unet.text import TextEncoder
from reground.training.denoising import denoising_errors, draw_timesteps
from reground.training.fit import fit

BATCH = 32

SCHEDULE = {
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "prediction_type": "v_prediction",
    "rescale_betas_zero_snr": True,
    "timestep_spacing": "trailing",
    "clip_sample": False,
}


def train_base(work: Path, text: TextEncoder, training_set: TrainingSet, steps: int) -> UNet2DConditionModel:
    torch.manual_seed(0)
    module = UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(32, 64, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=WIDTH,
        attention_head_dim=4,
        norm_num_groups=4,
    ).to(memory_format=torch.channels_last)
    unet, schedule = UNet(module), DDPMScheduler(**SCHEDULE)

    readouts = Readouts(unet)

    def losses_at(step: int) -> dict[str, Tensor]:
        rng, generator = Random(f"base {step}"), torch.Generator().manual_seed(step)
        latents, pictures = training_set.batch(rng, BATCH)
        prompts = ["" if rng.random() < 0.1 else caption(rng, picture) for picture in pictures]
        timesteps = draw_timesteps(schedule, len(latents), generator)
        errors = denoising_errors(unet, schedule, latents, timesteps, unet.context(text.encode(prompts)), generator)
        position, figures = readouts.errors(pictures, latents.shape[2:])
        # Under heavy noise most of the error is chance, and its gradient would drown the rest.
        weights = (schedule.alphas_cumprod[timesteps] + 0.01).sqrt()
        return {
            "denoising": (weights * errors).mean(),
            "position": 0.05 * position,
            "figures": 0.1 * (weights * figures).mean(),
        }

    with readouts.attached():
        fit(nn.ModuleList([module, readouts]), losses_at, steps=steps, learning_rate=2e-3, checkpoint=work / "base.pt")
    return module.requires_grad_(False)
