"""Moving latents down the gradient of an attention loss, each image on its own schedule."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from reground.backbones.protocol import Backbone, Denoiser
from reground.engine.job import Job
from reground.errors import InputError, SamplingError
from reground.methods import Loss, Step, Updates
from reground.methods.registry import name_of

# float16 gradients vanish unless the loss is scaled up. A scale that overflows gives way to the next.
FLOAT16_SCALES = (2.0**12, 2.0**6, 1.0, 2.0**-6)


class Guidance:
    """One loss at work on one batch."""

    def __init__(self, loss: Loss, model: Backbone, denoiser: Denoiser, jobs: Sequence[Job]) -> None:
        self._loss, self._denoiser, self._jobs = loss, denoiser, jobs
        self._layers = loss.layers(model.traits.layers)
        self._scales = FLOAT16_SCALES if model.dtype == torch.float16 else (1.0,)
        self._states: list[dict[str, Any]] = [{} for _ in jobs]

    def __call__(self, latents: Tensor, step: Step) -> Tensor:
        """The latents after this step's updates. An image that is done takes no part in later passes."""
        schedules = {
            row: self._loss.updates(step, job.layout, self._states[row])
            for row, job in enumerate(self._jobs)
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
        losses = [self._checked(updates.send(image)) for updates, image in zip(schedules.values(), maps, strict=True)]
        for scale in self._scales:
            total = scale * torch.stack(losses).sum()
            [gradient] = torch.autograd.grad(total, latents, retain_graph=len(self._scales) > 1, allow_unused=True)
            if gradient is None:
                raise self._unusable()
            if gradient.isfinite().all():
                return gradient / scale
        raise SamplingError(
            f"The gradient of {name_of(self._loss)} is not finite at step {step.index}. "
            "Lower its step_size, or use float32.",
            "dtype",
        )

    def _checked(self, loss: object) -> Tensor:
        if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
            raise self._unusable()
        return loss

    def _unusable(self) -> InputError:
        return InputError(f"{name_of(self._loss)} must give one number, as a tensor computed from the maps.", "methods")
