"""The one sampling loop."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from reground.backbones.unet.backbone import Model
from reground.backbones.unet.samplers import Sampler
from reground.engine.denoiser import Denoiser
from reground.engine.guidance import Guidance
from reground.engine.inpainting import keeping_source, restore_kept
from reground.engine.job import Job
from reground.engine.splitting import SplitDenoiser
from reground.errors import SamplingError
from reground.methods import Loss, Step
from reground.methods.base import Splitter


class Moment(NamedTuple):
    """What a watcher is shown, once a step."""

    denoiser: Denoiser
    latents: Tensor  # of unit variance, as the prediction was made from them
    prediction: Tensor
    step: Step

    def clean(self) -> Tensor:
        """The clean latents that the prediction stands for."""
        signal, noise = self.step.signal**0.5, (1 - self.step.signal) ** 0.5
        if self.denoiser.model.schedule.get("prediction_type") == "v_prediction":
            return signal * self.latents - noise * self.prediction
        return (self.latents - noise * self.prediction) / signal


Watcher = Callable[[Moment], object]


# Guidance needs gradients even when the caller has turned them off.
@torch.inference_mode(False)
@torch.no_grad()
def sample(model: Model, jobs: Sequence[Job], watchers: Sequence[Watcher] = ()) -> Tensor:
    """The clean float32 latents of jobs whose settings differ only in the seed."""
    jobs = [keeping_source(model, job) for job in jobs]
    first = jobs[0]
    shape = (model.unet.module.config.out_channels, *(side // model.vae.factor for side in reversed(first.size)))
    generators = [torch.Generator("cpu").manual_seed(job.seed) for job in jobs]
    noise = torch.stack([torch.randn(shape, generator=own, dtype=torch.float32) for own in generators]).to(model.device)

    denoiser = Denoiser(model, jobs)
    guides = [Guidance(method, denoiser) for method in first.methods if isinstance(method, Loss)]
    splitter = next((method for method in first.methods if isinstance(method, Splitter)), None)
    predictor = SplitDenoiser(model, jobs, splitter, noise, generators) if splitter else denoiser
    sampler = Sampler(model.schedule, first.settings)
    keeps = any(job.kept for job in jobs)

    latents = sampler.start(noise)
    for stage in sampler.stages():
        unit = latents * stage.scale
        if stage.begins and (guides or keeps):
            for guide in guides:
                unit = guide(unit, stage.step)
            unit = restore_kept(jobs, unit, noise, stage.step.signal)
            latents = unit / stage.scale
        prediction = predictor.predict(unit, stage.step)
        latents = sampler.advance(latents, prediction, stage, generators)
        if stage.begins:
            for watcher in watchers:
                watcher(Moment(denoiser, unit, prediction, stage.step))

    for job, finite in zip(jobs, latents.isfinite().flatten(1).all(1).tolist(), strict=True):
        if not finite:
            raise SamplingError(
                f"The latent for seed {job.seed} is not finite, so there is no image. "
                "Try float32, a lower cfg or a lower step_size.",
                "dtype",
            )
    return restore_kept(jobs, latents, noise, signal=1.0)
