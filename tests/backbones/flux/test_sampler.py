import pytest
import torch

from reground import Settings
from reground.backbones.flux.sampler import SAMPLERS, FlowSampler
from reground.engine.noise import noises


@pytest.mark.parametrize("name", SAMPLERS)
def test_with_a_perfect_model_each_step_has_its_noise_level_and_the_last_has_none(name):
    generator, clean = torch.Generator().manual_seed(0), torch.full((1, 4, 64, 64), 2.0)
    sampler = FlowSampler([1, 0.8, 0.3, 0], Settings(sampler=name, steps=3), lambda noise: noise)
    latents = first = sampler.start(torch.randn(clean.shape, generator=generator))
    for step, _, _ in sampler.stages():
        noise = (latents - step.alpha * clean) / step.sigma
        assert (float(noise.mean()), float(noise.std())) == pytest.approx((0, 1), abs=0.03)
        torch.testing.assert_close(sampler.clean(latents, noise - clean, step), clean)
        latents = sampler.advance(latents, noise - clean, noises([generator], latents.shape[1:], latents.device))
    torch.testing.assert_close(latents, clean)
    assert torch.allclose(noise, first, atol=1e-4) == (name == "euler")
