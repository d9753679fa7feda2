"""Drawing and scoring a benchmark's images under several settings, in a folder that can be resumed and added to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from reground.backbones.protocol import Traits
from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark
from reground.evaluation.options import JUDGES, METRICS, MOST_SEEDS
from reground.evaluation.pictures import match_pictures, pictures_in
from reground.evaluation.report import write_results
from reground.evaluation.rows import read_rows
from reground.evaluation.summary import summarize_variants
from reground.evaluation.variant_folders import Variant, place, stored_variants
from reground.evaluation.worker import EvaluationWorker, Origin, Scoring, Survey, VariantChunk
from reground.pipeline import Pipeline
from reground.runs.chunk import chunks_of
from reground.runs.folder import alone, check_folder, claim_folder, resumed_settings, working
from reground.runs.identity import digest
from reground.runs.loader import Loader
from reground.runs.runner import Runner
from reground.runs.worker import Progress
from reground.spec.settings import Settings
from reground.spec.values import quoted

Titled = Sequence[tuple[str | None, Settings]]


def evaluate_images(
    model: Pipeline | Loader,
    benchmark: Benchmark,
    variants: Titled | Callable[[Traits], Titled],
    folder: Path,
    *,
    images: Sequence[tuple[str | None, Path]] = (),
    seeds: int = 1,
    baseline: int = 1,
    metrics: Collection[str] = (),
    judges: Mapping[str, str] | None = None,
    reference: Path | None = None,
    runner: Runner | None = None,
    progress: Progress | None = None,
) -> dict[str, Any] | None:
    """Write the images, the tables and the report. Returns the results, or None while shards have work left.

    Each variant and each folder of `images` comes with its title, if it has one. The variants may depend on the
    model, which is not loaded before the other inputs are checked. `baseline` counts rows from 1.
    """
    folder, runner, cases = folder.absolute(), runner or Runner(), benchmark.cases
    scoring = Scoring(benchmark, sorted(set(metrics)), judges or {})
    _check_request(scoring, seeds, bool(variants or images))
    real = _reference_pictures(reference, len(cases)) if "fid" in metrics else []
    given = [match_pictures(path, cases, seeds) for _, path in images]
    check_folder(folder, {})
    before = {
        path: old.replace(settings=old.settings and resumed_settings(folder, old.settings))
        for path, old in stored_variants(folder).items()
    }

    with runner.pool(EvaluationWorker, scoring, model) as pool:
        variants = variants(pool.ask(lambda worker: worker.pipeline.model.traits)) if callable(variants) else variants
        drawn = [resumed_settings(folder, settings) for _, settings in variants]
        survey = pool.ask(lambda worker: worker.survey(drawn, before))
        wanted = [variant.replace(title=title) for variant, (title, _) in zip(survey.wanted, variants, strict=True)]
        for (title, path), pictures in zip(images, given, strict=True):
            wanted.append(Variant(title=title or path.resolve().name, pictures=digest(pictures)))
        _check_baseline(
            baseline, len({repr(one.identity(survey.labeller)) for one in (*survey.stored.values(), *wanted)})
        )
        _claim(folder, scoring, survey)
        with alone(folder):
            paths = place(folder, stored_variants(folder) | survey.stored, wanted, survey.labeller)
        chunks = _chunks(dict(zip(paths, [*drawn, *given], strict=True)), len(cases) * seeds)
        with working(folder, runner.shard):
            truncated = [path for chunk in runner.shard.share(chunks) for path in chunk.forget_truncated()]
            pending = runner.pending(chunks)
            if progress:
                progress(len(wanted) * len(cases) * seeds - sum(chunk.left() for chunk in pending))
            pool.run(pending, progress)
        if any(chunk.left() for chunk in chunks):
            return None
        features = pool.ask(lambda worker: worker.features(real)) if real else []

    with alone(folder):
        stored = stored_variants(folder)
        stored |= {
            path: stored[path].replace(settings=old.settings) for path, old in survey.stored.items() if path in stored
        }
        rows, notes = read_rows(stored, wanted, survey.labeller, len(cases))
        _check_baseline(baseline, len(rows))
        notes += [f"{path} was cut short, and was made again." for path in truncated]
        results = {
            "benchmark": benchmark.name,
            "model": survey.model.relative_to(folder).model_dump(exclude_none=True),
            "judges": {
                role: Path(name).name if Path(name).is_absolute() else name for role, name in survey.judges.items()
            },
            "device": "a Ray cluster" if runner.ray else survey.device,
            "cases": len(cases),
            "baseline": baseline,
            "notes": benchmark.notes + notes + _warning_notes(survey.warnings),
            "variants": summarize_variants(benchmark, rows, survey.threshold, baseline - 1, features),
        }
        write_results(folder, results, benchmark)
    return results


def _check_request(scoring: Scoring, seeds: int, has_variants: bool) -> None:
    if not has_variants:
        raise InputError("There is nothing to evaluate. Give at least one variant, or a folder of images.")
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"The number of seeds is {seeds}. Use 1 to {MOST_SEEDS}.", "seeds")
    for kind, given, known in (("metric", scoring.metrics, METRICS), ("judge", scoring.judges, JUDGES)):
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"Unknown {kind} {quoted(unknown[0])}. Use one of: {', '.join(known)}.", f"{kind}s")
    if (
        not scoring.metrics
        and not scoring.benchmark.needs
        and not any(case.classes for case in scoring.benchmark.cases)
    ):
        raise InputError("No scene has a region, so there is nothing to score. Add regions, or a metric.", "metrics")


def _check_baseline(baseline: int, rows: int) -> None:
    if not 1 <= baseline <= rows:
        raise InputError(f"The baseline is row {baseline}, and the table has {rows}. Use 1 to {rows}.", "baseline")


def _claim(folder: Path, scoring: Scoring, survey: Survey) -> None:
    """Refuse a folder whose scores came from other weights, judges or cases."""
    cases, judges = scoring.benchmark.cases, dict[str, str | Path]()
    for role, name in survey.judges.items():
        is_local = Path(name).is_absolute() if role == "detector" else Path(name).exists()
        judges[role] = Path(name) if is_local else name
    run = {
        "benchmark": scoring.benchmark.name,
        "model": survey.model,
        "judges": judges,
        "cases": [case.scene for case in cases],
    }
    # Not part of `run`, because the folders of release 0.1.0 lack it.
    truth = digest([[(case.classes, case.truth) for case in cases], scoring.judges.get("choices")])
    if check_folder(folder, run).get("truth", truth) != truth:
        raise InputError(f"{folder} was scored against other labels or by other rules. Choose another folder.")
    claim_folder(folder, run, truth=truth)


def _chunks(origins: Mapping[Path, Origin], count: int) -> list[VariantChunk]:
    """Given pictures come first, so that a bad one is named before anything is drawn."""
    return [
        VariantChunk(path, chunk.indices, origin=origin)
        for path, origin in sorted(origins.items(), key=lambda item: isinstance(item[1], Settings))
        for chunk in chunks_of(path, count if isinstance(origin, Settings) else len(origin))
    ]


def _warning_notes(warnings: Sequence[str]) -> list[str]:
    """A variant with nothing to place its regions is a baseline, not a mistake."""
    warnings = [warning for warning in warnings if "Nothing places" not in warning]
    return [f"{len(warnings)} different warnings were given, such as: {warnings[0]}"] if warnings else []


def _reference_pictures(reference: Path | None, cases: int) -> list[Path]:
    pictures = pictures_in(reference) if reference else []
    if min(len(pictures), cases) < 2:
        raise InputError("FID needs at least two cases, and a folder with at least two real pictures.", "reference")
    return pictures
