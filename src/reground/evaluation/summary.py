"""From each image's scores to each variant's, with paired confidence intervals."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from reground.evaluation.average_precision import average_precision, coco_results, coco_truth
from reground.evaluation.benchmark import Benchmark, Scores, Tally, percentages, share, total
from reground.evaluation.benchmarks.boxes import by_size_and_overlap, matched_ious
from reground.evaluation.rows import Row
from reground.evaluation.scoring import ScoredImage

RESAMPLES = 1000
ANY_SIZE = (1000, 1000)  # stretching an image changes no IoU


def summarize_variants(
    benchmark: Benchmark,
    rows: Sequence[Row],
    threshold: float = 0.0,
    baseline: int = 0,
    real_features: Sequence[list[float]] = (),
) -> list[dict[str, Any]]:
    """Scores are percentages. All rows are resampled on the same cases, and a case's seeds stay together."""
    count = len(benchmark.cases)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    tallies = [_case_tallies(benchmark, row.images, rows[baseline].images, threshold) for row in rows]
    samples = [_resampled(benchmark, by_case, weights) for by_case in tallies]
    summaries = []
    for row, by_case, resampled in zip(rows, tallies, samples, strict=True):
        pairs = list(zip(resampled, samples[baseline], strict=True))
        scores: dict[str, Any] = {
            name: {
                "value": value,
                "interval": _interval([sample[name] for sample in resampled if name in sample]),
                "difference_interval": _interval([a[name] - b[name] for a, b in pairs if name in a and name in b]),
            }
            for name, value in _scores(benchmark, total(by_case)).items()
        }
        scores |= {name: {"value": value} for name, value in _set_scores(benchmark, row.images, real_features).items()}
        summaries.append(row.facts | {"scores": scores} | _cost(row.images))
    return summaries


def _case_tallies(
    benchmark: Benchmark, images: Sequence[ScoredImage], baseline: Sequence[ScoredImage], threshold: float
) -> list[Tally]:
    tallies, count = [], len(benchmark.cases)
    for index, (case, image) in enumerate(zip(cycle(benchmark.cases), images)):
        tally = image.tally | (_preference(image, baseline[index]) if index < len(baseline) else {})
        if benchmark.has_layouts:  # from the stored detections, unless the benchmark has its own rule
            ious = matched_ious(case, [found for found in image.detections if found.score >= threshold])
            tally = by_size_and_overlap(case, ious) | tally
        tallies.append(tally)
    return [total(tallies[at::count]) for at in range(count)]


def _resampled(benchmark: Benchmark, tallies: Sequence[Tally], weights: Any) -> list[Scores]:
    keys = list(total(tallies))
    sums = weights @ np.array([[tally.get(key, 0) for key in keys] for tally in tallies])
    return [_scores(benchmark, dict(zip(keys, row, strict=True))) for row in sums.tolist()]


def _scores(benchmark: Benchmark, tally: Tally) -> Scores:
    return benchmark.summarize(tally) | {name: value for name, value in percentages(tally).items() if ":" not in name}


def _preference(image: ScoredImage, baseline: ScoredImage) -> Tally:
    """PickScore's mean preference for this variant over the baseline, and its share of wins."""
    if image.pick is None or baseline.pick is None:
        return {}
    lead = image.pick - baseline.pick
    return share("pick_preference", (1 + math.tanh(lead / 2)) / 2) | share("pick_wins", (1 + np.sign(lead)) / 2)


def _set_scores(benchmark: Benchmark, images: Sequence[ScoredImage], real_features: Sequence[list[float]]) -> Scores:
    """The scores that belong to a whole set of images, and are no mean over them."""
    scores, cases = {}, [*benchmark.cases] * (len(images) // len(benchmark.cases))
    if benchmark.has_layouts and any(case.objects for case in cases):
        found = [image.detections if case.objects else [] for case, image in zip(cases, images, strict=True)]
        truth, results = coco_truth(cases, [ANY_SIZE] * len(cases)), coco_results(cases, found, ANY_SIZE)
        scores = {name: 100 * value for name, value in average_precision(truth, results).items()}
    if real_features:
        from reground.evaluation.judges import frechet_distance

        scores["fid"] = frechet_distance([image.features for image in images if image.features], real_features)
    return scores


def _cost(images: Sequence[ScoredImage]) -> dict[str, Any]:
    """Pictures that another program made have no time or memory."""
    return {
        "seconds": float(np.median([image.seconds for image in images])) or None,
        "peak_bytes": max(image.peak_bytes for image in images) or None,
        "flagged": sum(image.flagged for image in images),
    }


def _interval(samples: Sequence[float]) -> list[float] | None:
    return np.percentile(samples, [2.5, 97.5]).tolist() if samples else None
