"""Moving latents down the gradient of an attention loss, each image on its own schedule."""

from typing import Any

import torch
from torch import Tensor

from reground.engine.denoiser import Denoiser
from reground.errors import InputError, SamplingError
from reground.methods import Loss, Step, Updates
from reground.methods.registry import name_of

# float16 gradients vanish unless the loss is scaled up. A scale that overflows gives way to the next.
FLOAT16_SCALES = (2.0**12, 2.0**6, 1.0, 2.0**-6)


class Guidance:
    """One loss at work on one batch."""

    def __init__(self, loss: Loss, denoiser: Denoiser) -> None:
        self._loss, self._denoiser = loss, denoiser
        self._layers = loss.layers(denoiser.model.unet.layers)
        self._memories: list[dict[str, Any]] = [{} for _ in denoiser.jobs]

    def __call__(self, latents: Tensor, step: Step) -> Tensor:
        """Unit-variance latents after this step's updates. An image that is done takes no part in later passes."""
        schedules = {
            row: self._loss.updates(step, job.layout, self._memories[row])
            for row, job in enumerate(self._denoiser.jobs)
            if job.layout.groups
        }
        with torch.enable_grad():
            while schedules := {row: updates for row, updates in schedules.items() if next(updates, True) is None}:
                rows = list(schedules)
                gradient = self._gradient(latents[rows].requires_grad_(), step, schedules)
                latents = latents.index_add(0, torch.tensor(rows, device=latents.device), gradient, alpha=-1)
        return latents

    def _gradient(self, latents: Tensor, step: Step, schedules: dict[int, Updates]) -> Tensor:
        maps = self._denoiser.observe(latents, step, list(schedules), self._layers, self._loss.reads)
        losses = [self._checked(updates.send(own)) for updates, own in zip(schedules.values(), maps, strict=True)]
        scales = FLOAT16_SCALES if self._denoiser.model.dtype == torch.float16 else (1.0,)
        for scale in scales:
            [gradient] = torch.autograd.grad(scale * torch.stack(losses).sum(), latents, retain_graph=len(scales) > 1)
            if gradient.isfinite().all():
                return gradient / scale
        raise SamplingError(
            f"The gradient of {name_of(self._loss)} is not finite at step {step.index}. "
            "Lower its step_size, or use float32.",
            "dtype",
        )

    def _checked(self, loss: object) -> Tensor:
        if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
            raise InputError(f"{name_of(self._loss)} must give one number, as a tensor computed from the maps.")
        return loss
