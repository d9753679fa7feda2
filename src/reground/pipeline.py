"""Scenes in, results out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import torch

from reground.backbones.loading import load_model
from reground.backbones.protocol import Backbone
from reground.engine.batching import groups
from reground.engine.job import Job
from reground.engine.loop import Watcher
from reground.engine.preparation import prepare
from reground.engine.rendering import Attempt, Renderer, StepCallback
from reground.errors import InputError, blaming
from reground.result import Result
from reground.spec.scene import Scene
from reground.spec.settings import Settings, first_seed
from reground.spec.source import DEFAULT_MODEL, DTypeName, ModelSource, canonical_name
from reground.spec.values import quoted
from reground.verification.checking import check_classes
from reground.verification.detection import Detector
from reground.verification.loading import load_detector

Name = str | os.PathLike[str]


@dataclass(frozen=True)
class Pipeline:
    """A loaded model. Calls leave nothing behind in it."""

    model: Backbone
    custom_detector: Detector | None = None

    @classmethod
    def from_pretrained(
        cls,
        model: Name = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        config: Name | None = None,
        grounding: Name | None = None,
        lora: Name | Sequence[Name] = (),
        embedding: Name | Sequence[Name] = (),
        vae: Name | None = None,
        controlnet: Name | None = None,
        detector: Name | Detector | None = None,
        device: str | torch.device | None = None,
        dtype: DTypeName | torch.dtype | None = None,
        safety_checker: bool = True,
        offload: bool = False,
    ) -> Self:
        """Load "shapes", a Hub id, a folder or a single file. Device and dtype suit the hardware by default.

        Each LoRA is NAME or NAME:WEIGHT. With `offload`, the device holds only the part that is at work.
        """
        custom = None if isinstance(detector, str | os.PathLike | None) else load_detector(detector)
        names: dict[str, Any] = {"model": model, "config": config, "grounding": grounding, "vae": vae}
        names |= {"controlnet": controlnet, "detector": None if custom else detector}
        names = {key: canonical_name(name) for key, name in names.items() if name is not None}
        source = ModelSource(
            **names,
            revision=revision,
            lora=_names(lora),
            embedding=_names(embedding),
            dtype=cast(DTypeName, str(dtype).removeprefix("torch.")) if dtype else None,
        )
        return cls(load_model(source, device, safety_checker, offload), custom)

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
        settings = settings.replace(seed=first_seed(settings.seed))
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
        """Check scene number `index` of a run against the model and fill in every setting, without sampling."""
        return prepare(self.model, scene, settings, index)

    def run(
        self,
        jobs: Iterable[Job],
        *,
        batch_size: int | None = None,
        attention: bool = False,
        progress: StepCallback | None = None,
        watcher: Watcher | None = None,
    ) -> Iterator[Result]:
        """A result for each prepared job, in order. `watcher` sees every step, and may raise to stop the run."""
        if batch_size is not None and batch_size < 1:
            raise InputError(f"The batch size is {batch_size}. Use 1 or more.")
        if attention and not self.model.traits.layers:
            raise InputError("This kind of model has no cross-attention maps to record. Do without them.", "attention")
        for group, size in groups(self.model, jobs, batch_size):
            self.check_classes(group[0].settings)
            detector = self.detector if group[0].settings.verify else None
            attempts = Renderer(self.model, size, detector, attention, watcher).render(group, progress)
            yield from (self._result(job, attempt, attention) for job, attempt in zip(group, attempts, strict=True))

    def _result(self, job: Job, attempt: Attempt, attention: bool) -> Result:
        lacking = dict.fromkeys(
            region.phrase for region in job.model_scene.regions if region.phrase not in attempt.attention
        )
        warnings = job.warnings + attention * tuple(f"The prompt lacks {quoted(p)}, so it has no map." for p in lacking)
        warnings += attempt.flagged * ("The model's safety checker flagged this image.",)
        outcome = attempt.flagged, attempt.verification, attempt.attention
        return Result(attempt.image, job.scene, job.settings, job.seed, self.model.source, warnings, *outcome)

    def check_classes(self, settings: Settings) -> None:
        if settings.verify:
            check_classes(self.detector, settings.classes)

    @cached_property
    def detector(self) -> Detector:
        """Loaded on first use."""
        chosen = self.custom_detector or self.model.source.detector or self.model.defaults.detector
        return load_detector(chosen, self.model.device)


def _names(names: Name | Sequence[Name] | None) -> tuple[str, ...]:
    return tuple(map(str, [names] if isinstance(names, str | os.PathLike) else names or ()))
