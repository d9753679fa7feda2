"""Euler's method for flow matching: the prediction is the velocity, noise minus the clean latent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from reground.backbones.protocol import Stage, Step
from reground.spec.settings import Settings

SAMPLERS = ("euler", "euler_ancestral")


@dataclass
class FlowSampler:
    sigmas: Sequence[float]  # one for each step, and then 0
    settings: Settings
    arrange: Callable[[Tensor], Tensor]  # puts noise in the order in which the family's own pipeline draws it

    def start(self, noise: Tensor) -> Tensor:
        return self.arrange(noise)

    def stages(self) -> Iterator[Stage]:
        count, gates = self.settings.steps, self.settings.gates()
        for index in range(self.settings.first_step, count):
            sigma = self.sigmas[index]
            self._levels = sigma, self.sigmas[index + 1]
            yield Stage(Step(index, count, 1000 * sigma, 1 - sigma, sigma, gates[index]))

    def advance(self, latents: Tensor, prediction: Tensor, noises: Iterator[Tensor]) -> Tensor:
        sigma, target = self._levels
        if self.settings.sampler == "euler":
            return latents + (target - sigma) * prediction
        # Ancestral: step past the next noise level, and come back to it with fresh noise.
        lower = target**2 / sigma
        scale = (1 - target) / (1 - lower)
        deviation = (target**2 - (scale * lower) ** 2) ** 0.5
        return scale * (latents + (lower - sigma) * prediction) + deviation * next(noises)

    def clean(self, inputs: Tensor, prediction: Tensor, step: Step) -> Tensor:
        return inputs - step.sigma * prediction
