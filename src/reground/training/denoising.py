"""The diffusion training objective."""

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from reground.backbones.unet.attention import Probe
from reground.backbones.unet.block import Context
from reground.backbones.unet.network import UNet


def draw_timesteps(schedule: DDPMScheduler, count: int, generator: torch.Generator, exponent: float = 1.0) -> Tensor:
    """Evenly spread timesteps. An exponent below 1 favours the noisy ones."""
    shares = (torch.randperm(count, generator=generator) + torch.rand(count, generator=generator)) / count
    return ((schedule.config["num_train_timesteps"] - 1) * shares**exponent).round().long()


def denoising_errors(
    unet: UNet,
    schedule: DDPMScheduler,
    latents: Tensor,
    timesteps: Tensor,
    context: Context,
    generator: torch.Generator,
    probe: Probe | None = None,
) -> Tensor:
    """Each image's mean squared error."""
    noise, timesteps = torch.randn(latents.shape, generator=generator).to(latents.device), timesteps.to(latents.device)
    prediction = unet(schedule.add_noise(latents, noise, timesteps), timesteps, context, probe)
    velocity = schedule.config["prediction_type"] == "v_prediction"
    target = schedule.get_velocity(latents, noise, timesteps) if velocity else noise
    return (prediction - target).square().mean((1, 2, 3))
