"""The U-Net together with what one batch is conditioned on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from reground.backbones.unet.attention import AllMapsTaken, Kind, Probe, Tap
from reground.backbones.unet.backbone import Model
from reground.backbones.unet.network import DeepFeatures, Layer
from reground.engine.inpainting import inpainting_channels
from reground.engine.job import Job
from reground.methods import Editor, Maps, Step
from reground.spec import rasters
from reground.spec.scene import Scene


class Denoiser:
    """Its context has the conditional rows first and then, if guidance needs them, the unconditional ones."""

    def __init__(self, model: Model, jobs: Sequence[Job]) -> None:
        self.model, self.jobs, self.settings = model, jobs, jobs[0].settings
        self._editors = [method for method in jobs[0].methods if isinstance(method, Editor)]
        self._deep: dict[range, DeepFeatures] = defaultdict(DeepFeatures)

        scenes = [job.scene for job in jobs]
        negatives = [scene.negative_prompt for scene in scenes] if self.settings.cfg != 1 else []
        model.summon("encoders")
        reader = replace(model.text, clip_skip=self.settings.clip_skip or model.text.clip_skip)
        text = reader.encode([job.prompt for job in jobs], negatives)
        for editor in self._editors:
            for row, job in enumerate(jobs):
                if job.layout.groups:
                    text.states[row] = editor.rewrite(text.states[row], job.layout, reader)
        boxes = None
        if model.grounded and any(self.settings.gates()):
            # The unconditional branch runs the grounding layers too, on empty slots.
            boxes = model.grounding_tokens(scenes + [Scene(prompt="")] * len(negatives))
        model.summon("denoisers")
        self._context = model.unet.context(text, boxes, self.settings.wiring, jobs[0].size)
        self._inpainting = inpainting_channels(jobs) if model.inpaints else None
        if model.controlnet:
            images = [rasters.decode(scene.control_image) for scene in scenes if scene.control_image]
            self._hint = model.controlnet.hint(images, jobs[0].size)
            self._control_context = model.controlnet.context(text, size=jobs[0].size)

    def predict(self, latents: Tensor, step: Step) -> Tensor:
        """The prediction for unit-variance latents, with classifier-free guidance."""
        count, settings = len(latents), self.settings
        probe = self._probe(range(count), step, latents)

        def run(rows: range, probe: Probe | None) -> Tensor:
            deep = None
            if settings.reuse > 1:
                deep = self._deep[rows]
                deep.reuse = step.index % settings.reuse > 0
            return self._run(latents, step, rows, probe, deep)

        if settings.cfg == 1 or step.index >= settings.cfg_share * step.count:
            return run(range(count), probe)
        if probe.edited:
            conditional, unconditional = run(range(count), probe), run(range(count, 2 * count), None)
        else:
            conditional, unconditional = run(range(2 * count), None).chunk(2)
        return unconditional + settings.cfg * (conditional - unconditional)

    def observe(
        self, latents: Tensor, step: Step, rows: Sequence[int], layers: Sequence[Layer], kinds: Collection[Kind]
    ) -> list[Maps]:
        """The conditional branch's maps for the images `rows`. The pass ends at the last map."""
        live = [kind for kind in kinds if kind != "grounding" or (self.model.grounded and step.gate)]
        probe = self._probe(rows, step, latents)
        probe.taps, probe.stop_early = {Tap(layer.name, kind) for layer in layers for kind in live}, True
        with suppress(AllMapsTaken):
            self._run(latents, step, rows, probe)
        split = {tap: attention.unbind() for tap, attention in probe.maps.items()}

        def maps(image: int, kind: Kind) -> dict[Layer, Tensor]:
            return {layer: split[Tap(layer.name, kind)][image] for layer in layers if kind in live}

        ends = [self.model.text.rivals_end(self.jobs[row].prompt) for row in rows]
        return [Maps(maps(at, "cross"), maps(at, "self"), maps(at, "grounding"), end) for at, end in enumerate(ends)]

    def _probe(self, rows: Sequence[int], step: Step, latents: Tensor) -> Probe:
        grid = (latents.shape[2], latents.shape[3])

        def edit(tap: Tap, logits: Tensor) -> Tensor:
            images = list(logits.unbind())
            for editor in self._editors:
                for image, row in enumerate(rows):
                    if tap.kind in editor.edits(step) and self.jobs[row].layout.groups:
                        images[image] = editor.edit(images[image], tap.kind, step, self.jobs[row].layout, grid)
            return torch.stack(images)

        return Probe(edited={kind for editor in self._editors for kind in editor.edits(step)}, edit=edit)

    def _run(
        self, latents: Tensor, step: Step, rows: Sequence[int], probe: Probe | None, deep: DeepFeatures | None = None
    ) -> Tensor:
        timestep = torch.full((1,), step.timestep, device=latents.device)
        self.model.summon("denoisers")
        self.model.release_freed_memory()
        images = [row % len(self.jobs) for row in rows[: len(latents)]]
        control: list[Tensor] = []
        if self.model.controlnet and not (deep and deep.usable):
            residuals = self.model.controlnet(latents, timestep, self._control_context.select(rows), self._hint[images])
            control = [self.settings.control_scale * residual for residual in residuals]
        if self._inpainting is not None:
            latents = torch.cat([latents, self._inpainting[images]], 1)
        context = replace(self._context.select(rows), gate=step.gate)
        return self.model.unet(latents, timestep, context, probe, control, deep)
