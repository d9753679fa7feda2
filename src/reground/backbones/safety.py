"""The checkpoint's own safety checker."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from PIL import Image
from transformers import CLIPImageProcessorPil

from reground.weights.tensors import quiet_libraries


@dataclass(frozen=True)
class SafetyChecker:
    checker: StableDiffusionSafetyChecker
    processor: CLIPImageProcessorPil

    def __call__(self, images: Sequence[Image.Image]) -> list[bool]:
        pixels = self.processor(list(images), return_tensors="pt").pixel_values
        # The checker blackens flagged images and says so. It gets placeholders, and we keep the flags.
        with quiet_libraries():
            return self.checker(pixels.to(self.checker.device, self.checker.dtype), torch.zeros(len(images), 1))[1]
