"""The one sampling loop."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from reground.backbones.protocol import Backbone, Denoiser, Sampler, Step
from reground.engine.guidance import Guidance
from reground.engine.inpainting import restore_known, with_source
from reground.engine.job import Job
from reground.engine.noise import generator_for, noises
from reground.engine.splitting import SplitDenoiser
from reground.errors import SamplingError
from reground.methods import Loss
from reground.methods.base import Splitter

_CLEAN = Step(1, 1, alpha=1.0, sigma=0.0)


class Moment(NamedTuple):
    """What a watcher is shown, once a step."""

    denoiser: Denoiser
    sampler: Sampler
    latents: Tensor  # the network's input
    prediction: Tensor
    step: Step

    def clean(self) -> Tensor:
        """The clean latents that the prediction stands for."""
        return self.sampler.clean(self.latents, self.prediction, self.step)


Watcher = Callable[[Moment], object]


# Guidance needs gradients even when the caller has turned them off.
@torch.inference_mode(False)
@torch.no_grad()
def sample(model: Backbone, jobs: Sequence[Job], watchers: Sequence[Watcher] = ()) -> Tensor:
    """The clean float32 latents of jobs whose settings differ only in the seed."""
    jobs = [with_source(model, job) for job in jobs]
    first = jobs[0]
    grid = first.frame.grid(model.traits.factor)
    generators, shape = [generator_for(job.seed) for job in jobs], (model.traits.channels, *grid)
    noise = next(noises(generators, shape, model.device))

    denoiser = model.condition([job.conditioning for job in jobs], first.settings)
    guides = [Guidance(method, model, denoiser, jobs) for method in first.methods if isinstance(method, Loss)]
    splitter = next((method for method in first.methods if isinstance(method, Splitter)), None)
    predictor = SplitDenoiser(model, jobs, splitter, noise, generators) if splitter else denoiser
    sampler = model.sampler(first.settings if first.start is not None else first.settings.replace(strength=None), grid)
    # A splitter draws from the same generators between the steps.
    fresh_noise = noises(generators, shape, model.device, ahead=1 if splitter else first.settings.steps)
    inpainting = any(job.known for job in jobs)

    latents, starts = None, [job.start for job in jobs if job.start is not None]
    for step, begins, scale in sampler.stages():
        if latents is None:
            latents = step.add_noise(torch.stack(starts), noise) / scale if step.index else sampler.start(noise)
        inputs = latents * scale
        if begins and (guides or inpainting):
            for guide in guides:
                inputs = guide(inputs, step)
            inputs = restore_known(jobs, inputs, noise, step)
            latents = inputs / scale
        prediction = predictor.predict(inputs, step)
        latents = sampler.advance(latents, prediction, fresh_noise)
        if begins:
            for watcher in watchers:
                watcher(Moment(denoiser, sampler, inputs, prediction, step))

    assert latents is not None
    for job, finite in zip(jobs, latents.isfinite().flatten(1).all(1).tolist(), strict=True):
        if not finite:
            raise SamplingError(
                f"The latent for seed {job.seed} is not finite, so there is no image. "
                "Try float32, a lower cfg or a lower step_size.",
                "dtype",
            )
    return restore_known(jobs, latents, noise, _CLEAN)
