"""Instance masks for the labels that have none. They are kept, so that each is made once."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from reground.formats.annotations.masks import area_of, as_runs
from reground.formats.annotations.record import Annotated
from reground.formats.files import read_json, write_json
from reground.runs.identity import digest
from reground.spec.boxes import in_fractions
from reground.spec.rasters import read_rgb
from reground.spec.source import BUNDLED_MODEL
from reground.verification.segmentation import Segmenter, load_segmenter


def masker(folder: Path, segmenter: str, device: str | None) -> Callable[[Annotated], Annotated]:
    """The segmenter is loaded when the first mask is missing."""

    @cache
    def load() -> Segmenter:
        if segmenter == BUNDLED_MODEL:  # it uses no device, so need not wait for PyTorch
            return load_segmenter(segmenter)
        from reground.weights.devices import choose_device

        return load_segmenter(segmenter, choose_device(device))

    def with_masks(image: Annotated) -> Annotated:
        bare = {at: label for at, label in enumerate(image.labels) if not label.fields.get("segmentation")}
        if not bare:
            return image
        assert image.picture
        boxes = [in_fractions(label.box, image.size or (1, 1)) for label in bare.values()]
        path, key = folder / "records/masks" / f"{image.name}.json", digest([segmenter, boxes, image.picture])
        if not path.exists() or key not in (stored := read_json(path)):
            masks = load()(read_rgb(image.picture), boxes)
            write_json(path, stored := {key: [as_runs(mask) for mask in masks]})
        labels = list(image.labels)
        for (at, label), runs in zip(bare.items(), stored[key], strict=True):
            extra = {"area": area_of(runs)} if label.fields.get("synthetic") else {"synthetic_mask": True}
            labels[at] = replace(label, fields={**label.fields, "segmentation": runs, **extra})
        return replace(image, labels=labels)

    return with_masks
