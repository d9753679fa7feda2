"""Predicting a step in parts, for methods such as MultiDiffusion."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from reground.backbones.protocol import Backbone, Conditioning
from reground.engine.batching import batch_size
from reground.engine.job import Job
from reground.methods import Step
from reground.methods.base import Splitter


class SplitDenoiser:
    def __init__(
        self,
        model: Backbone,
        jobs: Sequence[Job],
        splitter: Splitter,
        noise: Tensor,
        generators: Sequence[torch.Generator],
    ) -> None:
        width, height = jobs[0].frame.canvas

        def encode(colour: Tensor) -> Tensor:
            return model.encode((2 * colour - 1).reshape(1, 3, 1, 1).expand(1, 3, height, width))[0]

        self._splits = [
            splitter.begin(job.layout, first, generator, encode) if job.layout.groups else None
            for job, first, generator in zip(jobs, noise, generators, strict=True)
        ]
        scenes = [splitter.parts(job.model_scene) if job.layout.groups else [job.model_scene] for job in jobs]
        self._counts = list(map(len, scenes))
        parts = [
            Conditioning(part, job.frame.canvas, job.known)
            for job, split in zip(jobs, scenes, strict=True)
            for part in split
        ]
        self._at_once = batch_size(model, replace(jobs[0], methods=()))
        self._denoisers = [
            model.condition(parts[at : at + self._at_once], jobs[0].settings)
            for at in range(0, len(parts), self._at_once)
        ]

    def predict(self, latents: Tensor, step: Step) -> Tensor:
        pairs = zip(self._splits, latents, strict=True)
        parts = torch.cat([split.split(latent, step) if split else latent[None] for split, latent in pairs])
        chunks = zip(self._denoisers, parts.split(self._at_once), strict=True)
        predictions = torch.cat([denoiser.predict(chunk, step) for denoiser, chunk in chunks]).split(self._counts)
        pairs = zip(self._splits, predictions, strict=True)
        return torch.stack([split.merge(parts) if split else parts[0] for split, parts in pairs])
