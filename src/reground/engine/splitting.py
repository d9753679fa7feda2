"""Predicting a step in parts, for methods such as MultiDiffusion."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from reground.backbones.unet.backbone import Model
from reground.engine.batching import batch_size
from reground.engine.denoiser import Denoiser
from reground.engine.job import Job
from reground.methods import Layout, Step
from reground.methods.base import Splitter


class SplitDenoiser:
    def __init__(
        self,
        model: Model,
        jobs: Sequence[Job],
        splitter: Splitter,
        noise: Tensor,
        generators: Sequence[torch.Generator],
    ) -> None:
        width, height = jobs[0].size

        def encode(colour: Tensor) -> Tensor:
            model.summon("vae")
            return model.vae.encode((2 * colour - 1).reshape(1, 3, 1, 1).expand(1, 3, height, width))[0]

        self._splits = [
            splitter.begin(job.layout, own, generator, encode) if job.layout.groups else None
            for job, own, generator in zip(jobs, noise, generators, strict=True)
        ]
        scenes = [splitter.parts(job.scene) if job.layout.groups else [job.scene] for job in jobs]
        self._counts = [len(own) for own in scenes]
        parts = [
            replace(job, scene=scene, prompt=scene.prompt, methods=(), layout=Layout(()))
            for job, own in zip(jobs, scenes, strict=True)
            for scene in own
        ]
        self._at_once = batch_size(model, parts[0])
        self._denoisers = [
            Denoiser(model, parts[at : at + self._at_once]) for at in range(0, len(parts), self._at_once)
        ]

    def predict(self, latents: Tensor, step: Step) -> Tensor:
        pairs = zip(self._splits, latents, strict=True)
        parts = torch.cat([split.split(latent, step) if split else latent[None] for split, latent in pairs])
        chunks = zip(self._denoisers, parts.split(self._at_once), strict=True)
        predictions = torch.cat([denoiser.predict(chunk, step) for denoiser, chunk in chunks]).split(self._counts)
        pairs = zip(self._splits, predictions, strict=True)
        return torch.stack([split.merge(own) if split else own[0] for split, own in pairs])
