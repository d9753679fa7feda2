"""diffusers' schedulers behind one interface that counts real steps."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import diffusers
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from reground.backbones.protocol import Stage, Step
from reground.errors import InputError
from reground.spec.settings import SamplerName, Settings

Config = Mapping[str, Any]  # a checkpoint's scheduler_config.json

# Each sampler's class, and the options that must not be inherited from the checkpoint's config.
_SCHEDULERS: dict[SamplerName, tuple[str, Config]] = {
    # Clipping suits pixels. It ruins latents, and is DDIM's default.
    "ddim": ("DDIMScheduler", {"clip_sample": False}),
    "pndm": ("PNDMScheduler", {"skip_prk_steps": True}),
    "dpmpp_2m": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++", "solver_order": 2}),
    "dpmpp_2m_sde": ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++", "solver_order": 2}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler_ancestral": ("EulerAncestralDiscreteScheduler", {}),
    "lms": ("LMSDiscreteScheduler", {}),
    "lcm": ("LCMScheduler", {"clip_sample": False}),
    "uni_pc": ("UniPCMultistepScheduler", {"predict_x0": True}),
    "deis": ("DEISMultistepScheduler", {"algorithm_type": "deis"}),
}
# For each class that a checkpoint may name, the first of our samplers that does the same.
_BY_CLASS: dict[str, SamplerName] = {kind: name for name, (kind, _) in reversed(_SCHEDULERS.items())}
_BY_CLASS |= {"DDPMScheduler": "euler_ancestral", "TCDScheduler": "lcm"}
_GENERAL_SAMPLER: SamplerName = "dpmpp_2m"
_WITHOUT_ZERO_SNR = ("pndm", "lms", "deis")

# diffusers' DDIM and PNDM assume a fixed stride between timesteps, which these schedules do not have.
_UNEVEN = ("normal", "karras", "exponential", "sgm_uniform")


def choose_sampler(settings: Settings, config: Config) -> SamplerName:
    """The sampler that was asked for. Otherwise the checkpoint's own, if we have it and it suits the schedule."""
    faults: dict[str, str] = {}
    if settings.schedule in _UNEVEN:
        faults["pndm"] = f"cannot follow the schedule {settings.schedule}"
    if config.get("rescale_betas_zero_snr"):
        faults |= dict.fromkeys(_WITHOUT_ZERO_SNR, "cannot start from pure noise, as this model must")
    name = settings.sampler or _BY_CLASS.get(config.get("_class_name", ""), _GENERAL_SAMPLER)
    if name not in faults:
        return name
    if not settings.sampler:
        return _GENERAL_SAMPLER
    choices = ", ".join(sampler for sampler in _SCHEDULERS if sampler not in faults)
    raise InputError(f"The sampler {name} {faults[name]}. Choose from: {choices}.", "sampler")


class DiffusionSampler:
    def __init__(self, config: Config, settings: Settings) -> None:
        name, count = choose_sampler(settings, config), settings.steps
        first = settings.first_step
        self._scheduler, self._gates = _scheduler(name, config, settings), settings.gates()
        self._indices = [*range(first, count)]
        # Dropped, and not skipped with `set_begin_index`: LMS and PNDM would count those steps as their history.
        timesteps = self._scheduler.timesteps
        if name == "pndm":  # it predicts twice in its first step, the second time at the step's end
            timesteps = timesteps.unique_consecutive()[first:]
            self._scheduler.timesteps = torch.cat([timesteps[:2], timesteps[1:]])
            self._indices.insert(0, first)
        else:
            self._scheduler.timesteps = timesteps[first:]
        if hasattr(self._scheduler, "sigmas"):
            self._scheduler.sigmas = self._scheduler.sigmas[first:]
        if hasattr(self._scheduler, "set_begin_index"):
            self._scheduler.set_begin_index(0)  # or it would look for the timestep, which may occur twice
            self._scheduler.num_inference_steps -= first

    def start(self, noise: Tensor) -> Tensor:
        return noise * float(self._scheduler.init_noise_sigma)

    def stages(self) -> Iterator[Stage]:
        scheduler, count = self._scheduler, len(self._gates)
        # Rounding in the spacing can add a last timestep, which is then left out.
        for position, (index, timestep) in enumerate(zip(self._indices, scheduler.timesteps, strict=False)):
            alpha_bar = self._alpha_bar(position)
            step = Step(index, count, float(timestep), alpha_bar**0.5, (1 - alpha_bar) ** 0.5, self._gates[index])
            scale = float(scheduler.scale_model_input(torch.ones(()), timestep))
            self._position = position
            yield Stage(step, position == 0 or index > self._indices[0], scale)

    def advance(self, latents: Tensor, prediction: Tensor, noises: Iterator[Tensor]) -> Tensor:
        scheduler, position = self._scheduler, self._position
        if getattr(scheduler, "last_sample", None) is not None:
            # UniPC's corrector redoes the last step from its start, which would undo guidance and inpainting.
            growth = ((1 - self._alpha_bar(position - 1)) / (1 - self._alpha_bar(position))) ** 0.5
            scheduler.last_sample = scheduler.last_sample + growth * (latents - self._latest)
        with _GivenNoise(noises):
            self._latest: Tensor = scheduler.step(prediction, scheduler.timesteps[position], latents).prev_sample
        return self._latest

    def clean(self, inputs: Tensor, prediction: Tensor, step: Step) -> Tensor:
        match self._scheduler.config.prediction_type:
            case "sample":
                return prediction
            case "v_prediction":
                return step.alpha * inputs - step.sigma * prediction
        return (inputs - step.sigma * prediction) / step.alpha

    def _alpha_bar(self, position: int) -> float:
        if hasattr(self._scheduler, "sigmas"):  # these may lie between two timesteps
            return 1 / (1 + float(self._scheduler.sigmas[position]) ** 2)
        return float(self._scheduler.alphas_cumprod[self._scheduler.timesteps[position]])


class _GivenNoise(TorchFunctionMode):
    """Answers a scheduler's `torch.randn`. Most take no noise, only generators, and would copy it over at each step."""

    def __init__(self, noises: Iterator[Tensor]) -> None:
        self._noises = noises

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return next(self._noises) if function is torch.randn else function(*args, **(kwargs or {}))


def _scheduler(name: SamplerName, config: Config, settings: Settings) -> Any:
    steps, schedule = settings.steps, settings.schedule
    if steps == 1:
        schedule = "trailing"  # other spacings put a single step at the clean end
    if schedule in (None, "checkpoint"):
        if name in ("ddim", "pndm") and config.get("timestep_spacing") == "linspace":
            config = {**config, "timestep_spacing": "trailing"}  # the nearest spacing that has their stride
        return _built(name, config, steps)
    config = {key: value for key, value in config.items() if not key.startswith("use_")} | {
        "timestep_spacing": "trailing" if schedule == "trailing" else "linspace",
        "final_sigmas_type": "zero",
        f"use_{schedule}_sigmas": True,
    }
    if schedule == "trailing":
        return _built(name, config, steps)
    scheduler = _built("euler" if name == "ddim" else name, config, steps)  # the same solver, at any stride
    if f"use_{schedule}_sigmas" not in scheduler.config:
        # Euler has every schedule. sgm_uniform is the normal one for one more step, without its last.
        _copy_noise_levels(_built("euler", config, steps + (schedule == "sgm_uniform")), scheduler, steps)
    return scheduler


def _built(name: SamplerName, config: Config, steps: int) -> Any:
    class_name, options = _SCHEDULERS[name]
    if steps > config.get("original_inference_steps", 50):  # LCM picks its timesteps from that many
        options = {**options, "original_inference_steps": config.get("num_train_timesteps", 1000)}
    kind = getattr(diffusers, class_name)
    known = inspect.signature(kind.__init__).parameters
    scheduler = kind(**{key: value for key, value in {**config, **options}.items() if key in known})
    scheduler.set_timesteps(steps)
    return scheduler


def _copy_noise_levels(euler: Any, scheduler: Any, steps: int) -> None:
    timesteps, sigmas = euler.timesteps[:steps], euler.sigmas[:steps]
    if not scheduler.timesteps.is_floating_point():
        timesteps = timesteps.round().long()
        sigmas = (1 / scheduler.alphas_cumprod[timesteps] - 1).sqrt()
    scheduler.timesteps = timesteps
    if hasattr(scheduler, "sigmas"):
        scheduler.sigmas = torch.cat([sigmas, scheduler.sigmas[-1:]])
