"""Generating a benchmark's images under several settings and scoring them, in a folder that can be resumed."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from reground.engine.job import Job
from reground.errors import InputError, blaming
from reground.evaluation.average_precision import coco_truth
from reground.evaluation.benchmark import Benchmark
from reground.evaluation.report import write_report
from reground.evaluation.scoring import ScoredImage, Scorer
from reground.evaluation.summary import summarize_variants
from reground.formats.files import write_json
from reground.pipeline import Pipeline
from reground.result import Result
from reground.runs.chunk import Chunk, Entry, chunks_of, entries_of
from reground.runs.folder import alone, claim_folder, working
from reground.runs.identity import digest
from reground.runs.runner import Runner
from reground.runs.worker import Progress, Worker
from reground.spec import rasters
from reground.spec.settings import Settings
from reground.verification.detection import Detection


@dataclass(frozen=True)
class _Plan:
    benchmark: Benchmark
    variants: Mapping[Path, Settings]  # by their folders
    metrics: Collection[str]
    judges: Mapping[str, str]


class _Marker(Worker[_Plan]):
    def __init__(self, pipeline: Pipeline, plan: _Plan, batch_size: int | None = None) -> None:
        super().__init__(pipeline, plan, batch_size)
        detector = pipeline.detector if any(case.classes for case in plan.benchmark.cases) else None
        self.scorer = Scorer(plan.benchmark, detector, plan.metrics, plan.judges, pipeline.model.device)

    def jobs(self, chunk: Chunk) -> dict[int, Job]:
        return _jobs(self.pipeline, self.plan.benchmark, self.plan.variants[chunk.folder], chunk.indices)

    def keep(self, chunk: Chunk, index: int, result: Result) -> Entry:
        mark, file = self.scorer(self.plan.benchmark.cases[index], result.image), f"{index:06}.png"
        if not result.flagged:
            result.save(chunk.folder / file)
        return asdict(mark) | {"flagged": result.flagged, "file": None if result.flagged else file}


def evaluate_images(
    pipeline: Pipeline,
    benchmark: Benchmark,
    variants: Mapping[str, Settings],
    folder: Path,
    *,
    name: str = "benchmark",
    metrics: Collection[str] = (),
    judges: Mapping[str, str] | None = None,
    reference: Path | None = None,
    runner: Runner | None = None,
    progress: Progress | None = None,
) -> dict[str, Any] | None:
    """Write the images, `results.json` and `report.html`. Returns the results, or None while shards have work left.

    Case `k` gets `seed + k` in every variant. The seed is 0 unless it is given.
    """
    folder, runner, count = folder.absolute(), runner or Runner(), len(benchmark.cases)
    jobs = {label: _jobs(pipeline, benchmark, settings, range(count)) for label, settings in variants.items()}
    real = _reference_pictures(reference, count) if "fid" in metrics else []
    # Named by their settings, so that a later run with more variants reuses these.
    folders = {label: folder / digest(own[0].settings.model_dump(mode="json")) for label, own in jobs.items()}
    plan = _Plan(benchmark, {folders[label]: own for label, own in variants.items()}, metrics, judges or {})
    marker = _Marker(pipeline, plan, runner.batch_size)

    run = {
        "benchmark": name,
        "model": pipeline.model.source.relative_to(folder).model_dump(exclude_none=True),
        "judges": {
            role: Path(own).name if Path(own).is_absolute() else own for role, own in marker.scorer.names.items()
        },
    }
    cases = digest([(case.id, case.scene.model_dump_json(), repr(case.truth)) for case in benchmark.cases])
    claim_folder(folder, run | {"cases": cases})
    chunks = [chunk for own in plan.variants for chunk in chunks_of(own, count)]
    with working(folder, runner.shard):
        pending = runner.pending(chunks)
        if progress:
            progress(len(variants) * count - sum(chunk.left() for chunk in pending))
        runner.run(marker, pending, progress)
    with alone(folder):
        if any(chunk.left() for chunk in chunks):
            return None
        size = next(iter(jobs.values()))[0].size
        marks = {
            label: [_mark(entry) for _, entry in entries_of(chunks_of(own, count))] for label, own in folders.items()
        }
        real_features = [marker.scorer.judges["fid"](rasters.read_picture(path)) for path in real]
        rows = summarize_variants(benchmark, marks, size, real_features)
        for row in rows:
            row |= {
                "folder": folders[row["label"]].name,
                "settings": jobs[row["label"]][0].settings.model_dump(mode="json"),
            }
        device = (
            "a Ray cluster"
            if runner.ray
            else f"{pipeline.model.device.type}, {pipeline.model.dtype}".replace("torch.", "")
        )
        results = run | {"device": device, "cases": count, "notes": benchmark.notes + _notes(jobs), "variants": rows}
        if benchmark.has_layouts:
            write_json(folder / "truth.json", coco_truth(benchmark.cases, size))
        write_json(folder / "results.json", results)
        write_report(folder, results, benchmark.cases)
    return results


def _jobs(pipeline: Pipeline, benchmark: Benchmark, settings: Settings, indices: range) -> dict[int, Job]:
    settings, jobs = settings.replace(seed=settings.seed or 0), {}
    for index in indices:
        with blaming(f"Case {benchmark.cases[index].id}"):
            jobs[index] = pipeline.prepare(benchmark.cases[index].scene, settings, index)
    return jobs


def _notes(jobs: Mapping[str, Mapping[int, Job]]) -> list[str]:
    given = (warning for own in jobs.values() for job in own.values() for warning in job.warnings)
    warnings = [warning for warning in dict.fromkeys(given) if "Nothing places" not in warning]
    return [f"{len(warnings)} different warnings were given, such as: {warnings[0]}"] if warnings else []


def _reference_pictures(reference: Path | None, cases: int) -> list[Path]:
    pictures = (
        sorted(path for path in reference.glob("*") if path.suffix.lower() in rasters.SUFFIXES) if reference else []
    )
    if min(len(pictures), cases) < 2:
        raise InputError("FID needs at least two cases, and a folder with at least two real pictures.", "reference")
    return pictures


def _mark(entry: Entry) -> ScoredImage:
    fields = {key: value for key, value in entry.items() if key not in ("file", "detections")}
    return ScoredImage(**fields, detections=[Detection(**found) for found in entry["detections"]])
