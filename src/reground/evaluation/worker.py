"""The part of an evaluation that needs the models: checking the variants, and making and scoring their images."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from reground.engine.job import Job
from reground.errors import InputError, blaming
from reground.evaluation.benchmark import Benchmark
from reground.evaluation.report import save_sample
from reground.evaluation.scoring import Scorer
from reground.evaluation.variant_folders import Variant
from reground.evaluation.variants import VariantLabeller, resolve, try_user_methods, typical_job
from reground.methods.registry import source_digests
from reground.pipeline import Pipeline
from reground.result import Result
from reground.runs.chunk import Chunk, Entry
from reground.runs.worker import Progress, Worker
from reground.spec import rasters
from reground.spec.settings import Settings
from reground.spec.source import ModelSource

Origin = Settings | Sequence[Path]  # how a variant's images are drawn, or where they already are


@dataclass(frozen=True, kw_only=True)
class VariantChunk(Chunk):
    """Image `i` is of case `i % len(cases)`, so a run with more seeds begins with the images of one with fewer."""

    origin: Origin


class Scoring(NamedTuple):
    benchmark: Benchmark
    metrics: Collection[str]
    judges: Mapping[str, str]


class Survey(NamedTuple):
    """What the driver learns from the models before anything is drawn."""

    wanted: list[Variant]
    stored: dict[Path, Variant]
    labeller: VariantLabeller
    model: ModelSource
    device: str
    judges: dict[str, str]
    threshold: float
    warnings: list[str]


class EvaluationWorker(Worker[Scoring]):
    def __init__(self, pipeline: Pipeline, config: Scoring, batch_size: int | None = None) -> None:
        super().__init__(pipeline, config, batch_size)
        self._cases = config.benchmark.cases
        self._detector = pipeline.detector if any(case.classes for case in self._cases) else None
        self.scorer = Scorer(config.benchmark, self._detector, config.metrics, config.judges, pipeline.model.device)

    def survey(self, variants: Sequence[Settings], stored: dict[Path, Variant]) -> Survey:
        """Check every case under every variant. Stored variants are resolved again, as a newer release would."""
        pipeline, scenes, warnings = self.pipeline, [case.scene for case in self._cases], dict[str, None]()
        for settings in variants:
            for index in range(len(scenes)):
                warnings |= dict.fromkeys(self._job(settings, index).warnings)
            try_user_methods(pipeline, typical_job(pipeline, scenes, settings))
        for path, variant in stored.items():
            with suppress(InputError):  # its plugin is not loaded
                if variant.settings:
                    stored[path] = variant.replace(settings=resolve(pipeline, scenes, [variant.settings])[0])
        return Survey(
            [
                Variant(settings=full, sources=source_digests(full.methods))
                for full in resolve(pipeline, scenes, variants)
            ],
            stored,
            VariantLabeller.of(pipeline),
            pipeline.model.source,
            f"{pipeline.model.device.type}, {pipeline.model.dtype}".replace("torch.", ""),
            self.scorer.names,
            self._detector.threshold if self._detector else 0.0,
            list(warnings),
        )

    def features(self, pictures: Sequence[Path]) -> list[list[float]]:
        return [self.scorer.judges["fid"](rasters.read_picture(path)) for path in pictures]

    def __call__(self, chunk: Chunk, progress: Progress | None = None) -> None:
        assert isinstance(chunk, VariantChunk)
        if isinstance(chunk.origin, Settings):
            return super().__call__(chunk, progress)
        entries = {}
        for index in sorted(set(chunk.indices) - set(chunk.entries())):
            image = rasters.read_rgb(chunk.origin[index])
            entries[index] = asdict(self.scorer(self._cases[index % len(self._cases)], image)) | {"file": None}
            save_sample(chunk.folder, index, image)
        chunk.write(entries)
        if progress:
            progress(len(entries))

    def jobs(self, chunk: Chunk) -> dict[int, Job]:
        assert isinstance(chunk, VariantChunk)
        assert isinstance(chunk.origin, Settings)
        return {index: self._job(chunk.origin, index) for index in chunk.indices}

    def keep(self, chunk: Chunk, index: int, result: Result) -> Entry:
        scored, file = self.scorer(self._cases[index % len(self._cases)], result.image), f"{index:06}.png"
        if not result.flagged:
            result.save(chunk.folder / file)
        return asdict(scored) | {"flagged": result.flagged, "file": None if result.flagged else file}

    def _job(self, settings: Settings, index: int) -> Job:
        case = self._cases[at := index % len(self._cases)]
        scene = case.scene if case.scene.seed is None else case.scene.replace(seed=case.scene.seed + index - at)
        with blaming(case.place or f"Case {case.id}"):
            return self.pipeline.prepare(scene, settings.replace(seed=settings.seed or 0), index)
