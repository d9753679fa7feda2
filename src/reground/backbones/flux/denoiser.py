"""The transformer together with what one batch is conditioned on."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from reground.backbones.flux import masks
from reground.backbones.flux.network import Context, Texts
from reground.backbones.flux.text import as_read
from reground.backbones.protocol import Conditioning, RegionalPrompts, Step
from reground.spec.settings import Settings
from reground.weights.devices import prepare_heap

if TYPE_CHECKING:
    from reground.backbones.flux.backbone import FluxBackbone


class FluxDenoiser:
    """The conditional rows come first and then, if guidance needs them, the unconditional ones, with no regions."""

    def __init__(self, model: "FluxBackbone", batch: Sequence[Conditioning], settings: Settings) -> None:
        self._model, self._batch, self._settings = model, batch, settings
        self._grid = (batch[0].size[1] // model.traits.factor, batch[0].size[0] // model.traits.factor)
        self._sigmas = model.sigmas(settings.steps, self._grid)
        self._regional = [image.hooks.regional(self._grid) for image in batch]
        self._phase: object = None
        self._passes: list[tuple[Tensor, Context]] = []

    def predict(self, latents: Tensor, step: Step) -> Tensor:
        settings, count = self._settings, len(latents)
        guided = settings.guided and step.index < settings.cfg_share * step.count
        regional = [prompts if prompts and step.sigma > prompts.until else None for prompts in self._regional]
        if (phase := (guided, step.gate, [prompts is None for prompts in regional])) != self._phase:
            self._phase, self._passes = phase, self._plan(guided, step.gate, regional)

        target = next(sigma for sigma in self._sigmas if sigma < step.sigma)
        velocities = latents.new_empty((2 * count if guided else count, *latents.shape[1:]))
        for rows, context in self._passes:
            prepare_heap(latents)
            inputs, sigmas = latents[rows % count], latents.new_full((len(rows),), step.sigma)
            velocities[rows] = self._model.transformer(inputs, sigmas, context, settings.embedded_guidance, target)
        if not guided:
            return velocities
        conditional, unconditional = velocities.chunk(2)
        return unconditional + settings.cfg * (conditional - unconditional)

    def observe(self, *request: object) -> NoReturn:
        raise NotImplementedError("A transformer has no cross-attention maps.")

    def _plan(
        self, guided: bool, gate: float, regional: Sequence[RegionalPrompts | None]
    ) -> list[tuple[Tensor, Context]]:
        """Which rows share a pass. Those that need no mask are kept from one, which would slow them."""
        model, alike = self._model, defaultdict(list)
        texts = [self._texts(image, gate, prompts) for image, prompts in zip(self._batch, regional, strict=True)]
        if guided:
            texts += [Texts(model.text.prompt(as_read(image.scene.negative_prompt))) for image in self._batch]
        for row, (prompt, _, pattern) in enumerate(texts):
            alike[len(prompt.states), len(pattern.bias) if pattern else 0].append(row)
        return [
            (
                torch.tensor(rows, device=model.device),
                model.transformer.context([texts[row] for row in rows], self._grid, model.device),
            )
            for rows in alike.values()
        ]

    def _texts(self, image: Conditioning, gate: float, regional: RegionalPrompts | None) -> Texts:
        model, scene, nothing = self._model, image.scene, torch.zeros(math.prod(self._grid), 0)
        prompt, to_words = model.text.prompt(model.prompt_for(scene)), image.hooks.mask("cross", self._grid)
        phrases, to_phrases, to_regional = list[str](), nothing, nothing
        if model.has_adapter and gate and scene.regions:
            phrases += [region.phrase for region in scene.regions]
            to_phrases = masks.region_bias(scene, self._grid) + math.log(gate)
            if (to_slots := image.hooks.mask("grounding", self._grid)) is not None:
                to_phrases += to_slots
        if regional:
            phrases += regional.texts
            to_regional = regional.cells.flatten(1).T.log()
        if not phrases and to_words is None:
            return Texts(prompt)
        to_words = nothing if to_words is None else to_words
        to_prompt = F.pad(to_words, (0, len(prompt.states) - to_words.shape[1]))
        return Texts(
            prompt,
            [model.text.phrase(as_read(phrase), self._settings.pad_phrases) for phrase in phrases],
            masks.pattern(to_prompt, to_phrases, to_regional, regional.share if regional else 0.0),
        )
