"""The U-Net together with what one batch is conditioned on."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from diffusers.models.embeddings import get_timestep_embedding
from torch import Tensor

from reground.backbones.maps import Kind, Layer, Maps
from reground.backbones.protocol import Conditioning, Step
from reground.backbones.unet.attention import AllMapsTaken, Probe, Tap
from reground.backbones.unet.masks import attention_masks
from reground.spec import rasters
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.weights.devices import prepare_heap

if TYPE_CHECKING:
    from reground.backbones.unet.backbone import UNetBackbone


class UNetDenoiser:
    """Its context has the conditional rows first and then, if guidance needs them, the unconditional ones."""

    def __init__(self, model: "UNetBackbone", batch: Sequence[Conditioning], settings: Settings) -> None:
        self._model, self._batch, self._settings = model, batch, settings
        self._deep: dict[range, tuple[int, Sequence[Tensor]]] = {}  # the rows' last step, and its features

        embedded = model.unet.module.config.time_cond_proj_dim  # a consistency model takes the scale as an input
        self._guided = settings.guided and not embedded
        scenes, size = [image.scene for image in batch], batch[0].size
        negatives = [scene.negative_prompt for scene in scenes] if self._guided else []
        encoder = replace(model.text, clip_skip=settings.clip_skip or model.text.clip_skip)
        text = encoder.encode([scene.prompt for scene in scenes], negatives)
        for row, image in enumerate(batch):
            text.states[row] = image.hooks.rewrite(text.states[row], encoder)
        self._lengths, boxes = text.lengths, None
        if model.traits.grounded and any(settings.gates()):
            # The unconditional branch runs the grounding layers too, on empty slots.
            boxes = model.grounding_tokens(scenes + [Scene(prompt="")] * len(negatives))
        latent = (size[1] // model.traits.factor, size[0] // model.traits.factor)
        grids = {layer.grid(latent) for layer in model.unet.layers}
        masks = attention_masks([image.hooks for image in batch], grids, text.states.to(model.dtype), boxes)
        self._context = replace(model.unet.context(text, boxes, settings.wiring, size), masks=masks)
        if embedded:
            scale = torch.tensor([1000 * max(settings.cfg - 1, 0)], device=model.device)
            self._context = replace(self._context, guidance=get_timestep_embedding(scale, embedded).to(model.dtype))
        if model.inpaints:  # it reads the known cells, and their mask, after the latent's channels
            known = filter(None, (image.known for image in batch))
            self._known = torch.stack([torch.cat([latent * cells, cells[None].to(latent)]) for latent, cells in known])
        if model.controlnet:
            images = [rasters.decode(scene.control_image) for scene in scenes if scene.control_image]
            self._hint = model.controlnet.hint(images, size)
            self._control_context = model.controlnet.context(text, size=size)

    def predict(self, latents: Tensor, step: Step) -> Tensor:
        count, settings = len(latents), self._settings
        probe = self._probe(range(count), step, latents)
        predict = partial(self._predict_rows, latents, step)
        if not self._guided or step.index >= settings.cfg_share * step.count:
            return predict(range(count), probe)
        if probe.edited:
            conditional, unconditional = predict(range(count), probe), predict(range(count, 2 * count), None)
        else:
            conditional, unconditional = predict(range(2 * count), None).chunk(2)
        return unconditional + settings.cfg * (conditional - unconditional)

    def _predict_rows(self, latents: Tensor, step: Step, rows: range, probe: Probe | None) -> Tensor:
        reuse, (last_run, deep) = self._settings.reuse, self._deep.get(rows, (0, ()))
        # Rows that did not run at the step before, as when an editor stops, have stale features.
        deep = list(deep) if step.index % reuse and last_run >= step.index - 1 else []
        prediction = self._run(latents, step, rows, probe, deep)
        self._deep[rows] = step.index, deep if reuse > 1 else ()
        return prediction

    def observe(
        self, latents: Tensor, step: Step, rows: Sequence[int], layers: Sequence[Layer], kinds: Collection[Kind]
    ) -> list[Maps]:
        """The pass ends at the last map."""
        live = [kind for kind in kinds if kind != "grounding" or (self._model.traits.grounded and step.gate)]
        probe = self._probe(rows, step, latents)
        probe.taps, probe.stop_early = {Tap(layer.name, kind) for layer in layers for kind in live}, True
        with suppress(AllMapsTaken):
            self._run(latents, step, rows, probe, [])
        split = {tap: attention.unbind() for tap, attention in probe.maps.items()}

        def maps(image: int, kind: Kind) -> dict[Layer, Tensor]:
            keys = self._keys(rows[image], kind)
            return {layer: split[Tap(layer.name, kind)][image][..., keys] for layer in layers if kind in live}

        compared = [self._model.text.softmax_positions(self._batch[row].scene.prompt) for row in rows]
        return [
            Maps(maps(at, "cross"), maps(at, "self"), maps(at, "grounding"), compared[at]) for at in range(len(rows))
        ]

    def _keys(self, row: int, kind: Kind) -> slice:
        """Leaves out the padding that a longer prompt in the batch adds."""
        return slice(self._lengths[row] if kind == "cross" else None)

    def _probe(self, rows: Sequence[int], step: Step, latents: Tensor) -> Probe:
        grid, hooks = (latents.shape[2], latents.shape[3]), [self._batch[row].hooks for row in rows]

        def edit(tap: Tap, logits: Tensor) -> Tensor:
            edited = logits.clone()
            for image, (row, hook) in enumerate(zip(rows, hooks, strict=True)):
                keys = self._keys(row, tap.kind)
                edited[image, ..., keys] = hook.edit(logits[image, ..., keys], tap.kind, step, grid)
            return edited

        return Probe(edited={kind for hook in hooks for kind in hook.edits(step)}, edit=edit)

    def _run(self, latents: Tensor, step: Step, rows: Sequence[int], probe: Probe | None, deep: list[Tensor]) -> Tensor:
        model, index = self._model, _index(rows, latents.device)
        timestep = torch.full((1,), step.timestep, device=latents.device)
        images = slice(None) if len(latents) == len(self._batch) else index  # fewer are only ever conditional rows
        prepare_heap(latents)
        control: list[Tensor] = []
        if model.controlnet and not deep:
            residuals = model.controlnet(latents, timestep, self._control_context.select(index), self._hint[images])
            control = [self._settings.control_scale * residual for residual in residuals]
        if model.inpaints:
            latents = torch.cat([latents, self._known[images]], 1)
        context = replace(self._context.select(index), gate=step.gate)
        return model.unet(latents, timestep, context, probe, control, deep)


def _index(rows: Sequence[int], device: torch.device) -> slice | Tensor:
    """A slice if the rows are consecutive, since that copies nothing."""
    start, stop = rows[0], rows[-1] + 1
    return slice(start, stop) if list(rows) == list(range(start, stop)) else torch.tensor(rows, device=device)
