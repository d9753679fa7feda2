"""Every sampler under every schedule: against diffusers, and against a denoiser that knows the answer."""

import itertools
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from peer import SCHEDULERS, peer_latents
from support import KITE, gap, latents

from reground import InputError, Pipeline, Settings
from reground.backbones.unet.samplers import DiffusionSampler, choose_sampler
from reground.engine.noise import noises

WORDS = KITE.replace(regions=())
UNEVEN = ("normal", "karras", "exponential", "sgm_uniform")
PAIRS = [
    (sampler, schedule)
    for sampler, schedule in itertools.product(SCHEDULERS, (None, "trailing", *UNEVEN))
    if sampler != "pndm" or schedule not in UNEVEN
]
MULTISTEP = ("dpmpp_2m", "dpmpp_2m_sde", "uni_pc", "deis")
STOCHASTIC = ("dpmpp_2m_sde", "euler_ancestral", "lcm")
SD = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1}
CLEAN = torch.linspace(-4, 4, 64).reshape(1, 1, 8, 8)
NOISE = torch.randn(CLEAN.shape, generator=torch.Generator().manual_seed(1))


def denoise(config=SD, **settings):
    """The oracle's result, and each stage with the network's input."""
    sampler, generator, seen = DiffusionSampler(config, Settings(**settings)), torch.Generator().manual_seed(0), []
    for stage in sampler.stages():
        step = stage.step
        if not seen:
            latent = step.add_noise(CLEAN, NOISE) / stage.scale
        inputs = latent * stage.scale
        noise = (inputs - step.alpha * CLEAN) / step.sigma
        predictions = {"epsilon": noise, "v_prediction": step.alpha * noise - step.sigma * CLEAN, "sample": CLEAN}
        prediction = predictions[config.get("prediction_type", "epsilon")]
        assert gap(sampler.clean(inputs, prediction, step), CLEAN) < 1e-3
        seen.append((stage, inputs))
        latent = sampler.advance(latent, prediction, noises([generator], latent.shape[1:], latent.device))
    return latent, seen


@pytest.mark.parametrize(("sampler", "schedule"), PAIRS)
def test_an_oracles_latent_is_recovered(sampler, schedule):
    for steps, strength in [(1, None), (4, None), (20, None), (20, 0.4), (20, 0.01)]:
        latent, seen = denoise(sampler=sampler, schedule=schedule, steps=steps, strength=strength)
        assert (latent - CLEAN).abs().max() < 0.15, (steps, strength)
        first = steps - max(1, round((strength or 1) * steps))
        assert [stage.step.index for stage, _ in seen if stage.begins] == [*range(first, steps)]
        if sampler not in STOCHASTIC:  # the latent keeps to the noise level that the step states
            assert max(gap(inputs, stage.step.add_noise(CLEAN, NOISE)) for stage, inputs in seen) < 1e-3


@pytest.mark.parametrize("schedule", [None, *UNEVEN])
@pytest.mark.parametrize("sampler", ["ddim", "dpmpp_2m", "euler_ancestral", "lcm", "uni_pc"])
def test_an_oracles_latent_is_recovered_from_zero_snr(shapes, sampler, schedule):
    assert (denoise(shapes.model.schedule, sampler=sampler, schedule=schedule, steps=10)[0] - CLEAN).abs().max() < 0.15


def test_a_model_may_predict_the_clean_latent():
    assert gap(denoise(SD | {"prediction_type": "sample"}, sampler="euler", steps=1)[0], CLEAN) < 1e-5


@pytest.mark.parametrize(("sampler", "schedule"), PAIRS)
def test_a_single_step_and_every_named_schedule_start_at_full_noise(sampler, schedule):
    for steps in (1, 4) if schedule else (1,):
        settings = Settings(sampler=sampler, schedule=schedule, steps=steps)
        first = next(DiffusionSampler(SD | {"timestep_spacing": "leading"}, settings).stages())
        assert first.step.sigma / first.step.alpha == pytest.approx(14.6146, abs=0.001)  # 14.53 at timestep 998
        # diffusers' multistep solvers truncate the timestep of that noise level, which can come out as 998.9999.
        truncated = schedule == "exponential" and first.step.timestep == 998
        assert truncated or first.step.timestep == pytest.approx(999, abs=0.01)


def comfyui_sigmas(schedule, steps):
    table = diffusers.EulerDiscreteScheduler(**SD).sigmas[:-1].flip(0).numpy()
    high, low = table[-1], table[0]
    return {
        "normal": np.interp(np.linspace(999, 0, steps), range(1000), table),
        "sgm_uniform": np.interp(np.linspace(999, 0, steps + 1)[:-1], range(1000), table),
        "karras": np.linspace(high ** (1 / 7), low ** (1 / 7), steps) ** 7,
        "exponential": np.geomspace(high, low, steps),
    }[schedule]


@pytest.mark.parametrize(("sampler", "schedule"), [pair for pair in PAIRS if pair[1] in UNEVEN])
def test_a_schedule_means_the_same_under_every_sampler_and_config(sampler, schedule):
    config = SD | {"use_karras_sigmas": True, "timestep_spacing": "leading"}
    stages = [stage for stage, _ in denoise(config, sampler=sampler, schedule=schedule, steps=6)[1]]
    levels = [stage.step.sigma / stage.step.alpha for stage in stages]
    assert levels == pytest.approx(comfyui_sigmas(schedule, 6), rel=0.03)  # some round to whole timesteps


def in_diffusers(sampler, schedule):
    """The sampler, config and arguments that mean the same there, for four steps. None where it has no way."""
    linspace = {"timestep_spacing": "linspace"}
    sampler = "euler" if sampler == "ddim" and schedule in UNEVEN else sampler
    if schedule == "trailing":
        return {"sampler": sampler, "config": {"timestep_spacing": "trailing"}}
    if schedule in ("karras", "exponential") and sampler not in ("euler_ancestral", "lcm"):
        return {"sampler": sampler, "config": linspace | {f"use_{schedule}_sigmas": True}}
    if schedule == ("sgm_uniform" if sampler in MULTISTEP else "normal") and sampler != "lcm":
        return {"sampler": sampler, "config": linspace}
    if sampler in ("euler", "dpmpp_2m", "dpmpp_2m_sde", "lcm"):  # these take a list
        timesteps = {"normal": [999, 666, 333, 0], "sgm_uniform": [999, 749.25, 499.5, 249.75]}.get(schedule)
        timesteps = timesteps and (timesteps if sampler == "euler" else [*map(round, timesteps)])
        return timesteps and {"sampler": sampler, "config": linspace, "timesteps": timesteps}
    return None


@pytest.mark.parametrize(("sampler", "schedule"), [pair for pair in PAIRS if pair[1] and in_diffusers(*pair)])
def test_a_schedule_is_diffusers(plain, sampler, schedule):
    size = {"width": 32, "height": 32}
    theirs = peer_latents(diffusers.StableDiffusionPipeline, plain, WORDS, **in_diffusers(sampler, schedule), **size)
    assert gap(latents(plain, WORDS, sampler=sampler, schedule=schedule, steps=4, **size), theirs) < 1e-3


def test_strength_runs_the_timesteps_of_diffusers_img2img():
    theirs = diffusers.DDIMScheduler(**SD)
    theirs.set_timesteps(10)
    seen = denoise(sampler="ddim", steps=10, strength=0.3)[1]
    assert [stage.step.timestep for stage, _ in seen] == theirs.timesteps[7:].tolist()


def test_uni_pc_keeps_a_change_that_guidance_made_between_steps():
    def result(name, change):
        sampler, latent = DiffusionSampler(SD, Settings(sampler=name, steps=10)), NOISE
        for step, _, _ in sampler.stages():
            latent = latent + change * (step.index == 3)
            latent = sampler.advance(latent, step.sigma * latent, iter(()))  # exact for Gaussian data
        return latent

    moved = {name: float((result(name, 1) - result(name, 0)).mean()) for name in ("uni_pc", "dpmpp_2m")}
    assert moved["uni_pc"] == pytest.approx(moved["dpmpp_2m"], rel=0.15)


@pytest.mark.parametrize(
    ("kind", "sampler"),
    [
        ("DEISMultistep", "deis"),
        ("UniPCMultistep", "uni_pc"),
        ("DDPM", "euler_ancestral"),
        ("LCM", "lcm"),
        ("DPMSolverMultistep", "dpmpp_2m"),
        ("HeunDiscrete", "dpmpp_2m"),
    ],
)
def test_a_checkpoints_own_scheduler_is_never_refused(plain, kind, sampler):
    config = dict(getattr(diffusers, f"{kind}Scheduler")(**SD).config, _class_name=f"{kind}Scheduler")
    assert Pipeline(replace(plain.model, schedule=config))(WORDS, steps=1).settings.sampler == sampler
    for name in SCHEDULERS:
        assert (denoise(config, sampler=name, steps=25)[0] - CLEAN).abs().max() < 0.15, name


def test_lcm_takes_more_steps_than_it_was_distilled_from():
    assert len(denoise(sampler="lcm", steps=60)[1]) == 60


def test_pndm_yields_to_an_uneven_schedule_unless_it_was_asked_for():
    config = SD | {"_class_name": "PNDMScheduler"}
    assert choose_sampler(Settings(schedule="karras"), config) == "dpmpp_2m"
    with pytest.raises(InputError, match=r"pndm cannot follow the schedule karras.*euler"):
        choose_sampler(Settings(schedule="karras", sampler="pndm"), config)
