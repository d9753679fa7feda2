"""Running a job: progress, previews, and its entry in the history."""

import itertools
import time
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from reground.engine.loop import Moment
from reground.evaluation.comparison import draw_columns, steps_of
from reground.pipeline import Pipeline
from reground.result import Result
from reground.spec import rasters
from reground.studio.history import History
from reground.studio.schemas import Extra, HistoryEntry, HistoryImage, Stage, Verdict
from reground.studio.submission import Submission
from reground.studio.tasks import Task

VERDICTS = {True: "found", False: "missing", None: "unchecked"}


class JobRunner:
    def __init__(self, pipeline: Pipeline, history: History, model_name: str) -> None:
        self._pipeline, self._history, self._model_name = pipeline, history, model_name

    def run(self, submission: Submission, task: Task[HistoryEntry]) -> HistoryEntry:
        started, steps = time.perf_counter(), steps_of(submission.columns)
        settings = submission.first_job.settings
        later_pass: Stage = "enlarging" if settings.upscale else "retrying"  # `advance` overrules it in the first pass

        def advance(images: int) -> None:
            task.progress = min(1.0, task.progress + images / steps)
            task.stage = "finishing" if task.progress > 1 - 0.5 / steps else "drawing"

        def watch(moment: Moment) -> None:
            task.check()
            if task.preview_wanted:
                task.preview, task.preview_wanted = self._preview(moment.clean()[0]), False
            task.stage = later_pass if moment.step.index + 1 < moment.step.count else "finishing"

        columns = draw_columns(self._pipeline, submission.columns, advance, watch).columns
        made = [(label, results[row]) for row in range(submission.count) for label, results in columns.items()]
        entry = HistoryEntry(
            id=task.id,
            prompt=submission.scene.prompt,
            model=self._model_name,
            seconds=time.perf_counter() - started,
            warnings=list(dict.fromkeys(warning for _, result in made for warning in result.warnings)),
            pictures=[_picture(f"api/history/{task.id}/{at}.png", *pair) for at, pair in enumerate(made)],
        )
        self._history.add(entry, submission.stored(self._history.uploads), [result for _, result in made], task.commit)
        return entry

    def _preview(self, latent: Tensor) -> str:
        """A pixel for each cell, by a linear map that costs nothing beside the VAE."""
        cells = latent.permute(1, 2, 0).cpu()
        colours = cells @ self._colour_map[:-1] + self._colour_map[-1]
        return rasters.encode(Image.fromarray(((colours + 1) * 127.5).clamp(0, 255).byte().numpy()))

    @cached_property
    def _colour_map(self) -> Tensor:
        """Fitted to the latents of plain colours."""
        model, colours = self._pipeline.model, torch.tensor([*itertools.product((-0.8, 0.0, 0.8), repeat=3)])
        latents = model.encode(colours[..., None, None].expand(-1, -1, 32, 32)).mean((2, 3)).cpu()
        return torch.linalg.lstsq(
            torch.nn.functional.pad(latents, (0, 1), value=1), colours, 0.02, driver="gelsd"
        ).solution


def _picture(url: str, label: str, result: Result) -> HistoryImage:
    report, scene = result.verification, result.scene
    regions = [Verdict(phrase=region.phrase, box=box, action=region.action) for region, box in scene.placed]
    for at, found in enumerate(report.regions if report else ()):
        regions[at] = regions[at].model_copy(update={"verdict": VERDICTS[found.found], "iou": found.iou})
    return HistoryImage(
        url=None if result.flagged else url,
        label=label,
        seed=result.seed,
        size=result.image.size,
        passed=report.passed if report else None,
        regions=regions,
        extras=[Extra(label=extra.label, box=extra.box) for extra in report.extras] if report else [],
    )
