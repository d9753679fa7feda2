"""From one batch of jobs to results: sampling, decoding, the safety checker, verification and retries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from reground.backbones.unet.backbone import Model
from reground.engine.attention_record import AttentionRecord
from reground.engine.job import Job
from reground.engine.loop import Watcher, sample
from reground.engine.retry import retry
from reground.result import Result
from reground.spec.painting import paint
from reground.spec.values import quoted
from reground.verification.detection import Detector
from reground.verification.report import verify

# Told, after each step of a batch, how many images it has advanced by one step. Retries are not counted.
Progress = Callable[[int], object]


class Attempt(NamedTuple):
    result: Result
    latent: Tensor

    @property
    def merit(self) -> tuple[bool, tuple[float, ...]]:
        report = self.result.verification
        return not self.result.flagged, report.merit if report else ()


@dataclass(frozen=True)
class Renderer:
    model: Model
    detector: Detector | None
    attention: bool
    watcher: Watcher | None = None

    def best_attempts(self, jobs: Sequence[Job], progress: Progress | None) -> list[Result]:
        """Images with a missing region are drawn again, in a batch of their own, around the regions that were found."""
        best, made = self._attempt(jobs, progress), [1] * len(jobs)
        for number in range(1, jobs[0].settings.attempts):
            retries = {
                row: retry(jobs[row], number, latent, result.verification)
                for row, (result, latent) in enumerate(best)
                if result.verification and result.verification.passed is False
            }
            if not retries:
                break
            for row, attempt in zip(retries, self._attempt(list(retries.values())), strict=True):
                best[row], made[row] = max(best[row], attempt, key=lambda own: own.merit), number + 1
        return [
            replace(result, verification=replace(result.verification, attempts=count), seed=job.seed)
            if result.verification
            else result
            for job, (result, _), count in zip(jobs, best, made, strict=True)
        ]

    @torch.no_grad()
    def _attempt(self, jobs: Sequence[Job], progress: Progress | None = None) -> list[Attempt]:
        model, record = self.model, AttentionRecord()
        watchers: list[Watcher] = [own for own in (record if self.attention else None, self.watcher) if own]
        if progress:
            watchers.append(lambda moment: progress(len(moment.latents)))
        latents = sample(model, jobs, watchers)
        model.release_freed_memory()
        model.summon("vae")
        drawn = zip(jobs, model.vae.decode(latents, jobs[0].settings.tiled_vae), strict=True)
        images = [paint(job.scene, image) if job.scene.source_image else image for job, image in drawn]
        model.summon("safety")
        flags = model.safety_check(images) if model.safety_check else [False] * len(jobs)
        attempts = []
        for row, (job, image, flagged) in enumerate(zip(jobs, images, flags, strict=True)):
            maps, warnings = record.by_phrase(row, job) if self.attention else {}, job.warnings
            if self.attention:
                phrases = dict.fromkeys(region.phrase for region in job.scene.regions if region.phrase not in maps)
                warnings += tuple(f"The prompt lacks {quoted(phrase)}, so it has no map." for phrase in phrases)
            if flagged:
                warnings += ("The model's safety checker flagged this image.",)
            report = verify(image, job.scene, self.detector, job.settings.classes) if self.detector else None
            result = Result(image, job.scene, job.settings, job.seed, model.source, warnings, flagged, report, maps)
            attempts.append(Attempt(result, latents[row]))
        return attempts
