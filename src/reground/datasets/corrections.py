"""The user's changes to `annotations.json`, which every other file of labels then follows."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from reground.errors import InputError
from reground.formats.annotations.coco import read_coco
from reground.formats.annotations.record import Annotated, AnnotationSet, Label
from reground.spec.boxes import iou

LEAST_MASK_FIT = 0.95


class Corrections:
    def __init__(self, path: Path, written: Collection[str]) -> None:
        """`written` names the images that the file has ever listed. One that it no longer lists was taken out."""
        try:
            found = read_coco([path])
        except InputError as error:
            found, written = AnnotationSet(warnings=[f"{error} Its corrections are not in the other files."]), ()
        self.categories, self.images = found.categories, {image.name: image for image in found.images}
        self.taken_out = set(written) - set(self.images)
        for image in found.images:
            image.clip(found.left_out)
        self.warnings = found.warnings + found.left_out.warnings()

    def applied(self, images: Iterable[Annotated]) -> Iterator[Annotated]:
        for image in images:
            if image.name not in self.taken_out:
                boxes, labels = {label.box for label in image.labels}, self.images.get(image.name, image).labels
                yield replace(
                    image, labels=[label if label.box in boxes else _without_old_mask(label) for label in labels]
                )


def _without_old_mask(label: Label) -> Label:
    """A mask that we made for the box as it was would undo the correction, since YOLO takes a box from its polygon."""
    mask = label.fields.get("segmentation")
    is_ours = label.fields.get("synthetic") or label.fields.get("synthetic_mask")
    if not (is_ours and isinstance(mask, dict)):
        return label
    from reground.formats.annotations.masks import bounds  # slow to import

    fits = iou(bounds(mask), label.box) > LEAST_MASK_FIT
    return label if fits else replace(label, fields={**label.fields, "segmentation": None})
