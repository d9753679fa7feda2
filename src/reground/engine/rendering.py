"""From a group of jobs to images: sampling, decoding, the safety checker, verification, retries, upscaling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from reground.backbones.protocol import Backbone
from reground.engine.attention_record import AttentionRecord
from reground.engine.inpainting import finish, with_source
from reground.engine.job import Job
from reground.engine.loop import Watcher, sample
from reground.engine.retry import retry
from reground.engine.upscaling import redrawing_kept, upscale
from reground.spec import rasters
from reground.verification.checking import check_image
from reground.verification.detection import Detector
from reground.verification.report import Verification

# Called after each step of a batch with the number of its images. Retries are not counted.
StepCallback = Callable[[int], object]


@dataclass(frozen=True)
class Attempt:
    image: Image.Image
    flagged: bool
    verification: Verification | None
    latent: Tensor | None = None
    attention: dict[str, NDArray[np.float32]] = field(default_factory=dict)

    def after(self, attempts: int) -> "Attempt":
        return replace(self, verification=self.verification and replace(self.verification, attempts=attempts))

    @property
    def merit(self) -> tuple[bool, tuple[float, ...]]:
        return not self.flagged, self.verification.merit if self.verification else ()


@dataclass(frozen=True)
class Renderer:
    model: Backbone
    batch_size: int
    detector: Detector | None
    attention: bool
    watcher: Watcher | None = None

    @torch.no_grad()
    def render(self, jobs: Sequence[Job], progress: StepCallback | None) -> list[Attempt]:
        drawn = [job for job in jobs if not _only_enlarges(job)]
        best = iter(self._best_attempts([with_source(self.model, job) for job in drawn], progress) if drawn else ())
        return [self._upscaled(job, None if _only_enlarges(job) else next(best)) for job in jobs]

    def _best_attempts(self, jobs: Sequence[Job], progress: StepCallback | None) -> list[Attempt]:
        """Images that fail are drawn again, in batches of their own, around the regions that were found."""
        best, made = self._attempt(jobs, progress), [1] * len(jobs)
        for number in range(1, jobs[0].settings.attempts):
            retries = {
                row: retry(jobs[row], number, attempt.latent, attempt.verification)
                for row, attempt in enumerate(best)
                if attempt.verification and attempt.verification.passed is False and attempt.latent is not None
            }
            if not retries:
                break
            for row, again in zip(retries, self._attempt(list(retries.values())), strict=True):
                best[row], made[row] = max(best[row], again, key=lambda attempt: attempt.merit), number + 1
        return [attempt.after(count) for attempt, count in zip(best, made, strict=True)]

    def _attempt(self, jobs: Sequence[Job], progress: StepCallback | None = None) -> list[Attempt]:
        return [attempt for batch in batched(jobs, self.batch_size) for attempt in self._draw(batch, progress)]

    def _draw(self, jobs: Sequence[Job], progress: StepCallback | None) -> list[Attempt]:
        record = AttentionRecord(self.model.traits.layers)
        watchers: list[Watcher] = list(filter(None, [record if self.attention else None, self.watcher]))
        if progress:
            watchers.append(lambda moment: progress(len(moment.latents)))
        latents = sample(self.model, jobs, watchers)
        canvases = self.model.decode(latents, jobs[0].settings.tiled_vae)
        return [
            replace(attempt, latent=latents[row], attention=record.by_phrase(row, jobs[row]) if self.attention else {})
            for row, attempt in enumerate(self._checked(jobs, list(map(partial(finish, self.model), jobs, canvases))))
        ]

    def _upscaled(self, job: Job, first: Attempt | None) -> Attempt:
        if first and not job.settings.upscale:
            return first
        image = first.image if first else rasters.decode(job.scene.source_image or "")
        strength = None if job.scene.paints else job.settings.strength  # otherwise it was the painting's
        job = redrawing_kept(self.model, job)
        [second] = self._checked(
            [job], [upscale(self.model, job, image, strength, [self.watcher] if self.watcher else [])]
        )
        made = first.verification.attempts if first and first.verification else 1
        return replace(second.after(made), attention=first.attention if first else {})

    def _checked(self, jobs: Sequence[Job], images: Sequence[Image.Image]) -> list[Attempt]:
        detector = self.detector
        flags = self.model.safety_check(images) if self.model.safety_check else [False] * len(jobs)
        return [
            Attempt(image, flagged, check_image(image, job.scene, detector, job.settings) if detector else None)
            for job, image, flagged in zip(jobs, images, flags, strict=True)
        ]


def _only_enlarges(job: Job) -> bool:
    return bool(job.settings.upscale and job.scene.source_image and not job.scene.paints)
