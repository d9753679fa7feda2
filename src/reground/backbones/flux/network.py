"""One pass of the transformer, over a batch of latents and their texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reground.backbones.flux.attention import UNMASKED, Attention, Pattern, attention_mask, unsuited_backend
from reground.backbones.flux.families import Family
from reground.backbones.flux.masks import with_texts
from reground.backbones.flux.text import Encoded
from reground.backbones.maps import Grid


class Texts(NamedTuple):
    """What precedes one image's tokens: the states of any phrases, and then the prompt."""

    prompt: Encoded
    phrases: Sequence[Tensor] = ()
    pattern: Pattern | None = None


class Context(NamedTuple):
    """A batch's texts, on the device. It serves every step."""

    states: Tensor
    text_ids: Tensor
    image_ids: Tensor
    pooled: Tensor | None
    mask: Tensor | Attention | None


@dataclass(frozen=True)
class Transformer:
    family: Family
    module: Any

    def context(self, batch: Sequence[Texts], grid: Grid, device: torch.device) -> Context:
        """Either all the images have a pattern, or none has and their prompts are equally long.

        The images share their position ids, so each text is padded to the longest in its place.
        """
        dtype, places = self.module.dtype, max(len(image.phrases) for image in batch)
        rows = [
            [*image.phrases, *[image.prompt.states[:0]] * (places - len(image.phrases)), image.prompt.states]
            for image in batch
        ]
        slots = [max(map(len, column)) for column in zip(*rows, strict=True)]
        states = [
            torch.cat([F.pad(text, (0, 0, 0, slot - len(text))) for text, slot in zip(row, slots, strict=True)])
            for row in rows
        ]
        patterns = [
            with_texts(pattern, [*map(len, phrases), len(prompt.states)], slots)
            for prompt, phrases, pattern in batch
            if pattern
        ]
        unmasked = None if torch.is_grad_enabled() or unsuited_backend(self.module) else UNMASKED
        pooled = [image.prompt.pooled for image in batch if image.prompt.pooled is not None]
        return Context(
            torch.stack(states).to(device, dtype),
            self.family.text_ids(torch.cat([torch.arange(slot) for slot in slots])).to(device),
            self.family.image_ids(grid).to(device),
            torch.stack(pooled).to(device, dtype) if pooled else None,
            attention_mask(patterns, device, dtype) if patterns else unmasked,
        )

    def __call__(
        self, latents: Tensor, sigmas: Tensor, context: Context, guidance: float = 1.0, target: float = 0.0
    ) -> Tensor:
        """The float32 velocity of latents at the noise levels `sigmas`."""
        scalars = (torch.full_like(sigmas, value) for value in (guidance, target))
        inputs = self.family.inputs(self.module.config, context.pooled, *scalars)
        if self.family.takes_masks:
            inputs["joint_attention_kwargs"] = {"attention_mask": context.mask}
        tokens = self.module(
            hidden_states=latents.flatten(2).mT.to(context.states.dtype).contiguous(),
            encoder_hidden_states=context.states,
            timestep=sigmas,
            img_ids=context.image_ids,
            txt_ids=context.text_ids,
            **inputs,
        ).sample
        return tokens.float().mT.unflatten(2, latents.shape[2:])
