"""GLIGEN's recipe: grounding layers are trained, and the model under them stays frozen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from diffusers import DDPMScheduler, UNet2DConditionModel
from torch import Tensor

from reground.backbones.unet.attention import Probe, Tap
from reground.backbones.unet.backbone import UNetBackbone
from reground.backbones.unet.grounding import is_grounding_weight
from reground.backbones.unet.network import UNet
from reground.spec.scene import GROUNDING_SLOTS, Scene
from reground.spec.settings import Wiring
from reground.training.denoising import denoising_errors, draw_timesteps
from reground.training.fit import accelerator, fit

# GLIGEN starts its gates at zero, which leaves the layers behind them almost no gradient in a short run.
FIRST_GATE = 0.3
POINTING_WEIGHT = 0.2
POINTING_CELLS = 256  # the maps of finer layers would take too much memory
TIMESTEP_EXPONENT = 0.7  # the layout is decided while there is much noise


def add_grounding(base: UNetBackbone) -> UNetBackbone:
    """A plain model with fresh grounding layers. The two share their other weights, which take memory only once."""
    plain = base.unet.module
    gated = UNet2DConditionModel.from_config(plain.config, attention_type="gated")
    gated.load_state_dict(gated.state_dict() | plain.state_dict(), assign=True)
    for name, parameter in gated.named_parameters():
        if ".fuser.alpha_" in name:
            torch.nn.init.constant_(parameter, FIRST_GATE)
    return replace(base, unet=UNet(gated.to(device=base.device, memory_format=torch.channels_last)))


def train_grounding(
    model: UNetBackbone,
    batch_at: Callable[[int], tuple[Tensor, Sequence[Scene]]],
    *,
    steps: int,
    learning_rate: float,
    wiring: Wiring = "sequential",
    pointing_steps: int = 0,
    checkpoint: Path | None = None,
) -> None:
    """Train the grounding layers of `model` in place on `batch_at(number)`: latents and the scenes that they show.

    For the first `pointing_steps`, an auxiliary loss makes each latent cell attend to the token of the box around it.
    That skips the long plateau before the layers learn what a box's coordinates mean.
    """
    unet, schedule, processes = model.unet, DDPMScheduler.from_config(model.schedule), accelerator()
    for name, parameter in unet.module.named_parameters():
        parameter.requires_grad_(is_grounding_weight(name))

    def losses_at(step: int) -> dict[str, Tensor]:
        number = step * processes.num_processes + processes.process_index
        latents, scenes = batch_at(number)
        text = model.text.encode([scene.prompt for scene in scenes])
        size = (latents.shape[3] * model.vae.factor, latents.shape[2] * model.vae.factor)
        context = unet.context(text, model.grounding_tokens(scenes), wiring, size)
        grid = (latents.shape[2], latents.shape[3])
        coarse = [layer for layer in unet.layers if math.prod(layer.grid(grid)) <= POINTING_CELLS]
        probe = Probe([Tap(layer.name, "grounding") for layer in coarse if step < pointing_steps])
        generator = torch.Generator().manual_seed(number)
        timesteps = draw_timesteps(schedule, len(scenes), generator, TIMESTEP_EXPONENT)
        loss = denoising_errors(unet, schedule, latents.to(model.device), timesteps, context, generator, probe).mean()
        pointing = sum((_pointing_loss(attention, scenes) for attention in probe.maps.values()), 0 * loss.detach())
        return {"denoising": loss, "pointing": POINTING_WEIGHT * pointing / max(1, len(coarse))}

    fit(unet.module, losses_at, steps=steps, learning_rate=learning_rate, checkpoint=checkpoint)
    unet.module.requires_grad_(False)


def _pointing_loss(attention: Tensor, scenes: Sequence[Scene]) -> Tensor:
    """Cross-entropy, in half of the heads, of attending to the box that holds a cell's centre, or to no box."""
    _, heads, rows, columns, _ = attention.shape
    padded = [scene.boxes + [(0.0, 0.0, 0.0, 0.0)] * (GROUNDING_SLOTS - len(scene.regions)) for scene in scenes]
    x0, y0, x1, y1 = torch.tensor(padded, device=attention.device)[:, None, None, None].unbind(-1)
    y = (torch.arange(rows, device=attention.device)[:, None, None] + 0.5) / rows
    x = (torch.arange(columns, device=attention.device)[:, None] + 0.5) / columns
    inside = (x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)
    on_slots = attention[:, : heads // 2, ..., -GROUNDING_SLOTS:]
    right = torch.where(inside.any(-1), (on_slots * inside).sum(-1), 1 - (on_slots * (x1 > 0)).sum(-1))
    return -(right + 1e-4).log().mean()
