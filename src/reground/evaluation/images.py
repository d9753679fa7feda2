"""Generating a benchmark's images under several settings and scoring them, in a folder that can be resumed."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reground import rasters
from reground.errors import InputError, blaming
from reground.evaluation.average_precision import coco_truth
from reground.evaluation.benchmark import Benchmark
from reground.evaluation.meter import Meter
from reground.evaluation.report import write_report
from reground.evaluation.scoring import Mark, Scorer
from reground.evaluation.summary import summarize_variants
from reground.formats.files import read_json, write_json
from reground.pipeline import Pipeline
from reground.rendering import Progress
from reground.sampling.batching import batches
from reground.sampling.job import Job
from reground.settings import Settings
from reground.verification.detection import Detection

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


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
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write the images, `results.json` and `report.html`.

    Case `k` gets `seed + k` in every variant. The seed is 0 unless it is given.
    """
    jobs = {label: _jobs(pipeline, benchmark, settings) for label, settings in variants.items()}
    real = _reference_pictures(reference, len(benchmark.cases)) if "fid" in metrics else []
    detector = pipeline.detector if any(case.classes for case in benchmark.cases) else None
    scorer = Scorer(benchmark, detector, metrics, judges or {}, pipeline.model.device)
    size = next(iter(jobs.values()))[0].size

    run = {"benchmark": name, "model": pipeline.model.source.relative_to(folder).model_dump(exclude_none=True)}
    run |= {
        "judges": {
            role: Path(judge).name if Path(judge).is_absolute() else judge for role, judge in scorer.names.items()
        }
    }
    _claim(
        folder,
        run
        | {"cases": _digest([(case.id, case.scene.model_dump_json(), repr(case.truth)) for case in benchmark.cases])},
    )
    if benchmark.has_layouts:
        write_json(folder / "truth.json", coco_truth(benchmark.cases, size))
    # Named by their settings, so that a later run with more variants reuses these.
    folders = {label: folder / _digest(own[0].settings.model_dump(mode="json")) for label, own in jobs.items()}
    marks = {label: _marks(pipeline, benchmark, own, scorer, folders[label], progress) for label, own in jobs.items()}

    real_features = [scorer.judges["fid"](rasters.read_picture(path)) for path in real]
    rows = summarize_variants(benchmark, marks, size, real_features)
    for row in rows:
        row |= {
            "folder": folders[row["label"]].name,
            "settings": jobs[row["label"]][0].settings.model_dump(mode="json"),
        }
    warnings = list(
        dict.fromkeys(
            warning
            for own in jobs.values()
            for job in own
            for warning in job.warnings
            if "Nothing places" not in warning
        )
    )
    notes = benchmark.notes + (
        [f"{len(warnings)} different warnings were given, such as: {warnings[0]}"] if warnings else []
    )
    results = run | {
        "device": f"{pipeline.model.device.type}, {pipeline.model.dtype}".replace("torch.", ""),
        "cases": len(benchmark.cases),
        "notes": notes,
        "variants": rows,
    }
    write_json(folder / "results.json", results)
    write_report(folder, results, benchmark.cases)
    return results


def _jobs(pipeline: Pipeline, benchmark: Benchmark, settings: Settings) -> list[Job]:
    settings, jobs = settings.replace(seed=settings.seed or 0), []
    for index, case in enumerate(benchmark.cases):
        with blaming(f"Case {case.id}"):
            jobs.append(pipeline.prepare(case.scene, settings, index))
    return jobs


def _reference_pictures(reference: Path | None, cases: int) -> list[Path]:
    pictures = (
        sorted(path for path in reference.glob("*") if path.suffix.lower() in PICTURE_SUFFIXES) if reference else []
    )
    if min(len(pictures), cases) < 2:
        raise InputError("FID needs at least two cases, and a folder with at least two real pictures as --reference.")
    return pictures


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _claim(folder: Path, run: dict[str, Any]) -> None:
    """Take an empty folder, or one that the same run began."""
    if (folder / "run.json").exists():
        earlier = read_json(folder / "run.json")
        if different := [key for key in run if earlier.get(key) != run[key]]:
            raise InputError(f"{folder} was made with other {' and '.join(different)}. Choose another folder.")
    elif any(not path.name.startswith(".") for path in folder.glob("*")):
        raise InputError(f"{folder} has files that this command did not make. Choose another folder.")
    else:
        write_json(folder / "run.json", run)


def _marks(
    pipeline: Pipeline,
    benchmark: Benchmark,
    jobs: Sequence[Job],
    scorer: Scorer,
    folder: Path,
    progress: Progress | None,
) -> list[Mark]:
    """An image is done once its mark is written. An unfinished batch is made again whole, to come out the same."""
    paths, start = [folder / f"{index:06}.json" for index in range(len(jobs))], 0
    for batch in batches(pipeline.model, jobs, None):
        rows, start = range(start, start + len(batch)), start + len(batch)
        if all(paths[row].exists() for row in rows):
            if progress:
                progress(len(batch) * batch[0].settings.steps)
            continue
        with Meter(pipeline.model.device) as meter:
            results = list(pipeline.run(batch, progress=progress))
        for row, result in zip(rows, results, strict=True):
            mark = scorer(benchmark.cases[row], result.image)
            mark.flagged, mark.seconds, mark.peak_bytes = result.flagged, meter.seconds / len(batch), meter.peak_bytes
            if not result.flagged:
                result.save(paths[row].with_suffix(".png"))
            write_json(paths[row], asdict(mark))
    return [_read_mark(path) for path in paths]


def _read_mark(path: Path) -> Mark:
    fields = read_json(path)
    if not fields["flagged"] and not path.with_suffix(".png").exists():
        raise InputError(
            f"{path.with_suffix('.png')} is missing. Delete {path.name} beside it, and it will be made again."
        )
    fields["detections"] = [Detection(**found) for found in fields["detections"]]
    return Mark(**fields)
