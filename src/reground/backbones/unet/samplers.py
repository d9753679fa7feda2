"""diffusers' schedulers behind one interface that counts real steps."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import diffusers
import torch
from torch import Tensor

from reground.backbones.protocol import Stage, Step
from reground.errors import InputError
from reground.spec.settings import SamplerName, Settings

# Each sampler's class, and the options that must not be inherited from the checkpoint's config.
_SCHEDULERS: dict[SamplerName, tuple[str, dict[str, Any]]] = {
    # Clipping suits pixels. It ruins latents, and is DDIM's default.
    "ddim": ("DDIMScheduler", {"clip_sample": False}),
    "pndm": ("PNDMScheduler", {"skip_prk_steps": True}),
    "dpmpp_2m": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++", "solver_order": 2}),
    "dpmpp_2m_sde": ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++", "solver_order": 2}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler_ancestral": ("EulerAncestralDiscreteScheduler", {}),
    "lms": ("LMSDiscreteScheduler", {}),
}
_WITHOUT_ZERO_SNR = ("pndm", "lms")


def choose_sampler(name: SamplerName | None, schedule: Mapping[str, Any]) -> SamplerName:
    """`name` if it suits the checkpoint's schedule, or the checkpoint's own sampler."""
    unsuited = _WITHOUT_ZERO_SNR if schedule.get("rescale_betas_zero_snr") else ()
    choices = ", ".join(sampler for sampler in _SCHEDULERS if sampler not in unsuited)
    stored = schedule.get("_class_name")
    name = name or next((sampler for sampler, (kind, _) in _SCHEDULERS.items() if kind == stored), None)
    if name is None:
        raise InputError(
            f"The checkpoint's sampler, {stored}, is not one of ours. Choose a sampler from: {choices}.", "sampler"
        )
    if name in unsuited:
        raise InputError(
            f"The sampler {name} cannot start from pure noise, as this model must. Choose from: {choices}.", "sampler"
        )
    return name


class DiffusionSampler:
    def __init__(self, schedule: Mapping[str, Any], settings: Settings) -> None:
        self._name, self._gates = choose_sampler(settings.sampler, schedule), settings.gates()
        class_name, options = _SCHEDULERS[self._name]
        kind = getattr(diffusers, class_name)
        known = inspect.signature(kind.__init__).parameters
        self._scheduler = kind(**{key: value for key, value in schedule.items() if key in known} | options)
        self._scheduler.set_timesteps(settings.steps)
        self._takes_generator = "generator" in inspect.signature(self._scheduler.step).parameters

    def start(self, noise: Tensor) -> Tensor:
        return noise * float(self._scheduler.init_noise_sigma)

    def stages(self) -> Iterator[Stage]:
        scheduler, count = self._scheduler, len(self._gates)
        indices = [0, *range(count)] if self._name == "pndm" else range(count)
        # Rounding in the spacing can add a last timestep, which is then left out.
        for position, (index, timestep) in enumerate(zip(indices, scheduler.timesteps, strict=False)):
            alpha_bar = float(scheduler.alphas_cumprod[round(float(timestep))])
            step = Step(index, count, float(timestep), alpha_bar**0.5, (1 - alpha_bar) ** 0.5, self._gates[index])
            scale = float(scheduler.scale_model_input(torch.ones(()), timestep))
            self._timestep = timestep
            yield Stage(step, position == 0 or index > 0, scale)

    def advance(self, latents: Tensor, prediction: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
        noise = {"generator": list(generators)} if self._takes_generator else {}
        return self._scheduler.step(prediction, self._timestep, latents, **noise).prev_sample

    def clean(self, inputs: Tensor, prediction: Tensor, step: Step) -> Tensor:
        if self._scheduler.config.prediction_type == "v_prediction":
            return step.alpha * inputs - step.sigma * prediction
        return (inputs - step.sigma * prediction) / step.alpha
