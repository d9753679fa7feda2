"""From each image's scores to each variant's scores, with paired confidence intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reground.evaluation.average_precision import average_precision, coco_results, coco_truth
from reground.evaluation.benchmark import Benchmark, Scores, Tally, percentages, share, total
from reground.evaluation.scoring import ScoredImage

RESAMPLES = 1000


def summarize_variants(
    benchmark: Benchmark,
    scored: Mapping[str, Sequence[ScoredImage]],
    size: tuple[int, int],
    real_features: Sequence[list[float]] = (),
) -> list[dict[str, Any]]:
    """Scores are percentages. Each difference is from the first variant, over the same resampled cases."""
    count, baseline = len(benchmark.cases), next(iter(scored.values()))
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    rows, baseline_samples = [], list[Scores]()
    for label, images in scored.items():
        tallies = [image.tally | _preference(image, other) for image, other in zip(images, baseline, strict=True)]
        keys = list(total(tallies))
        sums = weights @ np.array([[tally.get(key, 0) for key in keys] for tally in tallies])
        samples = [_scores(benchmark, dict(zip(keys, row, strict=True))) for row in sums.tolist()]
        baseline_samples = baseline_samples or samples
        scores = {
            name: {
                "value": value,
                "interval": _interval([sample[name] for sample in samples if name in sample]),
                "difference_interval": _interval(
                    [
                        a[name] - b[name]
                        for a, b in zip(samples, baseline_samples, strict=True)
                        if name in a and name in b
                    ]
                ),
            }
            for name, value in _scores(benchmark, total(tallies)).items()
        }
        scores |= {
            name: {"value": value} for name, value in _whole_set_scores(benchmark, images, size, real_features).items()
        }
        cost = {
            "seconds": float(np.median([image.seconds for image in images])),
            "peak_bytes": max(image.peak_bytes for image in images),
        }
        rows.append({"label": label, "scores": scores, **cost, "flagged": sum(image.flagged for image in images)})
    return rows


def _scores(benchmark: Benchmark, tally: Tally) -> Scores:
    return benchmark.summarize(tally) | {name: value for name, value in percentages(tally).items() if ":" not in name}


def _preference(image: ScoredImage, baseline: ScoredImage) -> Tally:
    """PickScore's mean preference for this variant over the first, and its share of wins."""
    if image.pick is None or baseline.pick is None:
        return {}
    lead = image.pick - baseline.pick
    return share("pick_preference", (1 + math.tanh(lead / 2)) / 2) | share("pick_wins", (1 + np.sign(lead)) / 2)


def _whole_set_scores(
    benchmark: Benchmark, scored: Sequence[ScoredImage], size: tuple[int, int], real_features: Sequence[list[float]]
) -> Scores:
    scores = {}
    if benchmark.has_layouts and any(case.scene.regions for case in benchmark.cases):
        found = [
            image.detections if case.scene.regions else [] for case, image in zip(benchmark.cases, scored, strict=True)
        ]
        results = coco_results(benchmark.cases, found, size)
        scores = {
            name: 100 * value for name, value in average_precision(coco_truth(benchmark.cases, size), results).items()
        }
    if real_features:
        from reground.evaluation.judges import frechet_distance

        scores["fid"] = frechet_distance([image.features for image in scored if image.features], real_features)
    return scores


def _interval(samples: Sequence[float]) -> list[float] | None:
    return np.percentile(samples, [2.5, 97.5]).tolist() if samples else None
