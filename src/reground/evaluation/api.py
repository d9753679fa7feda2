"""`reground.evaluate`."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from reground.evaluation import sweeps
from reground.evaluation.benchmarks import open_benchmark
from reground.evaluation.images import evaluate_images
from reground.evaluation.options import default_metrics
from reground.evaluation.variants import Variants
from reground.pipeline import Name, Pipeline
from reground.spec.scene import Scene
from reground.spec.settings import Settings


def evaluate(
    pipeline: Pipeline,
    scenes: Name | Sequence[Scene],
    variants: Variants | Settings | None = None,
    output: Name | None = None,
    *,
    sweep: sweeps.Axes | None = None,
    seeds: int = 1,
    images: Name | Sequence[Name] | Mapping[str, Name] = (),
    baseline: int = 1,
    limit: int | None = None,
    data: Name | None = None,
    layouts: Name | None = None,
    metrics: Collection[str] | None = None,
    judges: Mapping[str, str] | None = None,
    reference: Name | None = None,
) -> list[dict[str, Any]]:
    """Draw and score `scenes`, a file of them or a benchmark's name, under each variant. Returns the table's rows.

    Images, tables and the report go to the folder `output`, where a later call resumes, and adds its rows.
    With no variants the model's defaults are drawn, unless `images` gives pictures to score.
    """
    benchmark = open_benchmark(scenes, _path(data), _path(layouts), limit)
    if variants is None:
        variants = [] if images and not sweep else [Settings()]
    if isinstance(variants, Settings):
        variants = [variants]
    titles = list(variants) if isinstance(variants, Mapping) else [None] * len(variants)
    swept = sweeps.sweep(list(variants.values()) if isinstance(variants, Mapping) else variants, sweep or {})
    images = [images] if isinstance(images, str | os.PathLike) else images
    folders = images.items() if isinstance(images, Mapping) else [(None, name) for name in images]
    results = evaluate_images(
        pipeline,
        benchmark,
        [(titles[origin], settings) for origin, settings in swept],
        Path(output or f"evaluation-{benchmark.name}"),
        images=[(title, Path(name)) for title, name in folders],
        seeds=seeds,
        baseline=baseline,
        metrics=default_metrics(benchmark.name, pipeline.model.source.model) if metrics is None else metrics,
        judges={role: str(name) for role, name in (judges or {}).items()},
        reference=_path(reference),
    )
    assert results  # there are no other shards
    return results["variants"]


def _path(name: Name | None) -> Path | None:
    return None if name is None else Path(name)
