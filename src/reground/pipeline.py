"""Scenes in, results out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import torch

from reground.errors import InputError, blaming
from reground.models.loading import load_model
from reground.models.model import Model
from reground.preparation import prepare
from reground.result import Result
from reground.sampling.attention_record import AttentionRecord
from reground.sampling.batching import batches
from reground.sampling.job import Job
from reground.sampling.loop import Watcher, sample
from reground.scene import Scene
from reground.settings import Settings, random_seed
from reground.source import DEFAULT_MODEL, DTypeName, ModelSource, canonical_name
from reground.values import quoted

# Told, after each step of a batch, how many images it has advanced by one step.
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Pipeline:
    """A loaded model. Calls leave nothing behind in it."""

    model: Model

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        controlnet: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        dtype: DTypeName | torch.dtype | None = None,
        safety_checker: bool = True,
    ) -> Self:
        """Load "shapes", a Hub id or a folder in diffusers' format. Device and dtype suit the hardware by default."""
        source = ModelSource(
            model=canonical_name(model),
            revision=revision,
            controlnet=canonical_name(controlnet) if controlnet else None,
            dtype=cast(DTypeName, str(dtype).removeprefix("torch.")) if dtype else None,
        )
        return cls(load_model(source, device, safety_checker))

    def __call__(
        self, scene: Scene, settings: Settings | None = None, *, attention: bool = False, **changes: Any
    ) -> Result:
        """One image. Keywords override `settings`. With `attention`, the result has each phrase's map."""
        return next(self.run([self.prepare(scene, (settings or Settings()).replace(**changes))], attention=attention))

    def stream(
        self,
        scenes: Iterable[Scene],
        settings: Settings | None = None,
        *,
        batch_size: int | None = None,
        attention: bool = False,
        **changes: Any,
    ) -> Iterator[Result]:
        """A result for each scene: lazy, batched and in order. Scene `k` gets `seed + k` unless it has its own."""
        settings = (settings or Settings()).replace(**changes)
        if settings.seed is None:
            settings = settings.replace(seed=random_seed())
        refusals = []

        def jobs() -> Iterator[Job]:
            try:
                for index, scene in enumerate(scenes):
                    with blaming(f"Scene {index + 1}"):
                        yield self.prepare(scene, settings, index)
            except InputError as refusal:
                refusals.append(refusal)

        # The scenes before a bad one are finished first, whatever the batch size.
        yield from self.run(jobs(), batch_size=batch_size, attention=attention)
        if refusals:
            raise refusals[0]

    def prepare(self, scene: Scene, settings: Settings, index: int = 0) -> Job:
        """Check scene number `index` of a run against the model and settle every setting, without sampling."""
        return prepare(self.model, scene, settings, index)

    def run(
        self,
        jobs: Iterable[Job],
        *,
        batch_size: int | None = None,
        attention: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Result]:
        """A result for each prepared job, in order."""
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size is {batch_size}. Use 1 or more.")
        for batch in batches(self.model, jobs, batch_size):
            yield from self._results(batch, attention, progress)

    @torch.no_grad()
    def _results(self, jobs: Sequence[Job], attention: bool, progress: Progress | None) -> list[Result]:
        record = AttentionRecord()
        watchers: list[Watcher] = [record] if attention else []
        if progress:
            watchers.append(lambda _denoiser, latents, _step: progress(len(latents)))
        images = self.model.vae.decode(sample(self.model, jobs, watchers))
        flags = self.model.safety_check(images) if self.model.safety_check else [False] * len(jobs)
        results = []
        for row, (job, image, flagged) in enumerate(zip(jobs, images, flags, strict=True)):
            maps, warnings = record.by_phrase(row, job) if attention else {}, list(job.warnings)
            if attention:
                phrases = dict.fromkeys(region.phrase for region in job.scene.regions if region.phrase not in maps)
                warnings += [f"The prompt lacks {quoted(phrase)}, so it has no attention map." for phrase in phrases]
            if flagged:
                warnings.append("The model's safety checker flagged this image.")
            results.append(
                Result(image, job.scene, job.settings, job.seed, self.model.source, tuple(warnings), flagged, maps)
            )
        return results
