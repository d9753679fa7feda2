"""Scenes in, results out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import torch
from torch import Tensor

from reground.errors import InputError, blaming
from reground.models.loading import load_model
from reground.models.model import Model
from reground.preparation import prepare
from reground.result import Result
from reground.sampling.attention_record import AttentionRecord
from reground.sampling.batching import batches
from reground.sampling.job import Job
from reground.sampling.loop import Watcher, sample
from reground.sampling.retry import retry
from reground.scene import Scene
from reground.settings import Settings, random_seed
from reground.source import DEFAULT_MODEL, DTypeName, ModelSource, canonical_name
from reground.values import quoted
from reground.verification.detection import Detector
from reground.verification.loading import load_detector
from reground.verification.report import verify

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
        detector: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        dtype: DTypeName | torch.dtype | None = None,
        safety_checker: bool = True,
    ) -> Self:
        """Load "shapes", a Hub id or a folder in diffusers' format. Device and dtype suit the hardware by default."""
        source = ModelSource(
            model=canonical_name(model),
            revision=revision,
            controlnet=canonical_name(controlnet) if controlnet else None,
            detector=canonical_name(detector) if detector else None,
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
            yield from self._best_attempts(batch, attention, progress)

    @cached_property
    def detector(self) -> Detector:
        """Loaded on first use."""
        return load_detector(self.model.source.detector or self.model.defaults.detector, self.model.device)

    def _best_attempts(self, jobs: Sequence[Job], attention: bool, progress: Progress | None) -> list[Result]:
        """Images with a missing region are drawn again, in a batch of their own, around the regions that were found."""
        best = self._attempt(jobs, attention, progress)
        made = [1] * len(jobs)
        for number in range(1, jobs[0].settings.attempts):
            failed = {
                row: result.verification
                for row, (result, _) in enumerate(best)
                if result.verification and result.verification.passed is False
            }
            if not failed:
                break
            retries = [retry(jobs[row], number, best[row][1], report) for row, report in failed.items()]
            for row, attempt in zip(failed, self._attempt(retries, attention, None), strict=True):
                best[row], made[row] = max(best[row], attempt, key=lambda own: _merit(own[0])), number + 1
        return [
            replace(
                result, seed=job.seed, verification=result.verification and replace(result.verification, attempts=count)
            )
            for job, (result, _), count in zip(jobs, best, made, strict=True)
        ]

    @torch.no_grad()
    def _attempt(self, jobs: Sequence[Job], attention: bool, progress: Progress | None) -> list[tuple[Result, Tensor]]:
        """Each job's result and latent."""
        detector = self.detector if jobs[0].settings.verify else None  # before sampling, in case it cannot be loaded
        record = AttentionRecord()
        watchers: list[Watcher] = [record] if attention else []
        if progress:
            watchers.append(lambda _denoiser, latents, _step: progress(len(latents)))
        latents = sample(self.model, jobs, watchers)
        images = self.model.vae.decode(latents)
        flags = self.model.safety_check(images) if self.model.safety_check else [False] * len(jobs)
        results = []
        for row, (job, image, flagged) in enumerate(zip(jobs, images, flags, strict=True)):
            maps, warnings = record.by_phrase(row, job) if attention else {}, list(job.warnings)
            if attention:
                phrases = dict.fromkeys(region.phrase for region in job.scene.regions if region.phrase not in maps)
                warnings += [f"The prompt lacks {quoted(phrase)}, so it has no attention map." for phrase in phrases]
            if flagged:
                warnings.append("The model's safety checker flagged this image.")
            report = verify(image, job.scene, detector) if detector else None
            results.append(
                Result(
                    image, job.scene, job.settings, job.seed, self.model.source, tuple(warnings), flagged, report, maps
                )
            )
        return list(zip(results, latents, strict=True))


def _merit(result: Result) -> tuple[bool, tuple[float, ...]]:
    return not result.flagged, result.verification.merit if result.verification else ()
