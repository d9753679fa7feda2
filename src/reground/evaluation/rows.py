"""The rows of an evaluation's table, as its variants' folders hold them."""

from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from reground.evaluation.options import MOST_SEEDS
from reground.evaluation.scoring import ScoredImage
from reground.evaluation.variant_folders import Variant, labels_of
from reground.evaluation.variants import VariantLabeller
from reground.runs.chunk import Entry, chunks_of, entries_of
from reground.verification.detection import Detection


class Row(NamedTuple):
    facts: dict[str, Any]  # the label, and what else is known without scoring
    images: list[ScoredImage]  # each case's, for one seed after another


def read_rows(
    stored: dict[Path, Variant], current: Sequence[Variant], labeller: VariantLabeller, cases: int
) -> tuple[list[Row], list[str]]:
    """A row for each variant that has every case, with all the seeds that it has finished, and notes on the others."""
    images = {path: _finished(path, cases) for path in stored}
    notes = [
        f"{path.name} is unfinished, and has no row. Run its command again." for path in stored if not images[path]
    ]
    stored = {path: variant for path, variant in stored.items() if images[path]}
    seeds, rows = {path: len(images[path]) // cases for path in stored}, []
    for (path, variant), label in zip(stored.items(), labels_of(list(stored.values()), labeller, current), strict=True):
        label += f", seeds {seeds[path]}" if len(set(seeds.values())) > 1 else ""
        settings = variant.settings.model_dump(mode="json") if variant.settings else None
        rows.append(
            Row({"label": label, "folder": path.name, "settings": settings, "seeds": seeds[path]}, images[path])
        )
    return rows, notes


def _finished(folder: Path, cases: int) -> list[ScoredImage]:
    """A score still counts after its image has been deleted."""
    entries = dict(entries_of(chunks_of(folder, cases * MOST_SEEDS, remakes_deleted=False)))
    unbroken = len(list(takewhile(entries.__contains__, count())))
    return [_scored_image(entries[index]) for index in range(unbroken - unbroken % cases)]


def _scored_image(entry: Entry) -> ScoredImage:
    fields = {key: value for key, value in entry.items() if key not in ("file", "deleted", "detections")}
    return ScoredImage(**fields, detections=[Detection(**found) for found in entry["detections"]])
