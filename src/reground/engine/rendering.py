"""From one batch of jobs to images: sampling, decoding, the safety checker, verification and retries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from reground.backbones.protocol import Backbone
from reground.engine.attention_record import AttentionRecord
from reground.engine.inpainting import paint
from reground.engine.job import Job
from reground.engine.loop import Watcher, sample
from reground.engine.retry import retry
from reground.verification.checking import check_image
from reground.verification.detection import Detector
from reground.verification.report import Verification

# Called after each step of a batch with the number of its images. Retries are not counted.
StepCallback = Callable[[int], object]


@dataclass(frozen=True)
class Attempt:
    image: Image.Image
    latent: Tensor
    flagged: bool
    verification: Verification | None
    attention: dict[str, NDArray[np.float32]]

    @property
    def merit(self) -> tuple[bool, tuple[float, ...]]:
        return not self.flagged, self.verification.merit if self.verification else ()


@dataclass(frozen=True)
class Renderer:
    model: Backbone
    detector: Detector | None
    attention: bool
    watcher: Watcher | None = None

    def best_attempts(self, jobs: Sequence[Job], progress: StepCallback | None) -> list[Attempt]:
        """Images that fail are drawn again, in a batch of their own, around the regions that were found."""
        best, made = self._attempt(jobs, progress), [1] * len(jobs)
        for number in range(1, jobs[0].settings.attempts):
            retries = {
                row: retry(jobs[row], number, attempt.latent, attempt.verification)
                for row, attempt in enumerate(best)
                if attempt.verification and attempt.verification.passed is False
            }
            if not retries:
                break
            for row, again in zip(retries, self._attempt(list(retries.values())), strict=True):
                best[row], made[row] = max(best[row], again, key=lambda attempt: attempt.merit), number + 1
        return [
            replace(attempt, verification=attempt.verification and replace(attempt.verification, attempts=count))
            for attempt, count in zip(best, made, strict=True)
        ]

    @torch.no_grad()
    def _attempt(self, jobs: Sequence[Job], progress: StepCallback | None = None) -> list[Attempt]:
        model, record = self.model, AttentionRecord(self.model.traits.layers)
        watchers: list[Watcher] = list(filter(None, [record if self.attention else None, self.watcher]))
        if progress:
            watchers.append(lambda moment: progress(len(moment.latents)))
        latents = sample(model, jobs, watchers)
        canvases = zip(jobs, model.decode(latents, jobs[0].settings.tiled_vae), strict=True)
        drawn = [(job, canvas.crop((0, 0, *job.size))) for job, canvas in canvases]
        images = [paint(job.scene, image) if job.scene.source_image else image for job, image in drawn]
        flags = model.safety_check(images) if model.safety_check else [False] * len(jobs)
        attempts = []
        for row, (job, image, flagged) in enumerate(zip(jobs, images, flags, strict=True)):
            report = check_image(image, job.scene, self.detector, job.settings) if self.detector else None
            maps = record.by_phrase(row, job) if self.attention else {}
            attempts.append(Attempt(image, latents[row], flagged, report, maps))
        return attempts
