"""Euler's method for flow matching: the prediction is the velocity, noise minus the clean latent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reground.backbones.protocol import Stage, Step
from reground.spec.settings import Settings


@dataclass
class FlowSampler:
    sigmas: Sequence[float]  # one for each step, and then 0
    settings: Settings
    arrange: Callable[[Tensor], Tensor]  # puts noise in the order in which the family's own pipeline draws it

    def start(self, noise: Tensor) -> Tensor:
        return self.arrange(noise)

    def stages(self) -> Iterator[Stage]:
        count, gates = self.settings.steps, self.settings.gates()
        for index in range(count - max(1, round((self.settings.strength or 1) * count)), count):
            sigma = self.sigmas[index]
            self._change = self.sigmas[index + 1] - sigma
            yield Stage(Step(index, count, 1000 * sigma, 1 - sigma, sigma, gates[index]))

    def advance(self, latents: Tensor, prediction: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
        return latents + self._change * prediction

    def clean(self, inputs: Tensor, prediction: Tensor, step: Step) -> Tensor:
        return inputs - step.sigma * prediction
