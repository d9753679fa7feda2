"""The files of a finished data set, written from its records in one pass. No image is made here."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from reground.datasets import reports
from reground.datasets.contents import Contents
from reground.datasets.corrections import Corrections
from reground.datasets.manifest import Manifest
from reground.datasets.spec import DatasetSpec
from reground.errors import InputError
from reground.formats.annotations.record import Annotated, AnnotationSet
from reground.formats.annotations.writing import BLOCK_BYTES, CocoWriter, yolo_config, yolo_labels
from reground.runs.chunk import Chunk

LABELS, NEW_LABELS = "annotations.json", "annotations.new.json"
MOST_NAMED = 5


@dataclass(frozen=True)
class ExportOptions:
    like: AnnotationSet | None = None  # whose images all have their pictures
    merge: bool = False
    yolo: bool | None = None  # None, here and below, is as in the folder's last export
    val: float | None = None
    masks: bool | None = None
    segmenter: str | None = None
    device: str | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if self.val is not None and not 0 <= self.val < 1:
            raise InputError(f"The share for validation is {self.val:g}. Use a fraction below 1, such as 0.2.", "val")
        if self.merge and not self.like:
            raise InputError("There is no set to merge with. Name its annotations.", "like")

    def after(self, folder: Path) -> "ExportOptions":
        """With what the folder's last export chose. Dropping its real set would change ids and lose labels."""
        earlier = {"yolo": (folder / "data.yaml").exists()} | Manifest(folder).notes.get("options", {})
        for name in ("merge", "like"):
            if earlier.pop(name, False) and not getattr(self, name) and not self.force:
                raise InputError(
                    f"{folder} was exported with a real set. Give that again, or force a new export.", name
                )
        options = replace(self, **{name: value for name, value in earlier.items() if getattr(self, name) is None})
        if self.segmenter and not options.masks:
            raise InputError("A segmenter is named, but no masks are asked for. Ask for them.", "masks")
        return options

    def to_remember(self) -> dict[str, Any]:
        names = ("merge", "yolo", "val", "masks", "segmenter")
        return {"like": bool(self.like)} | {name: getattr(self, name) for name in names}


class Export:
    def __init__(self, folder: Path, chunks: list[Chunk], spec: DatasetSpec, options: ExportOptions) -> None:
        self._folder, self._chunks, self._spec, self._options = folder, chunks, spec, options
        self._manifest, self._scratch = Manifest(folder, options.force), ExitStack()
        self._contents = Contents(chunks, spec.class_of, options.like.images if options.like else (), options.merge)
        edited = self._manifest.is_protected(LABELS)
        self._corrections = Corrections(folder / LABELS, self._manifest.notes.get("listed", ())) if edited else None
        self._categories = self._all_categories()
        self._indices = {category["name"]: at for at, category in enumerate(self._categories)}
        self._coco: dict[str | None, CocoWriter] = {None: self._new_writer()}  # by split; None has every image
        self._lists: dict[str, IO[bytes]] = {}
        self._counts, self._names, self._first = Counter[str](), list[str](), list[Annotated]()
        self.warnings = list(self._corrections.warnings) if self._corrections else []

    def run(self) -> dict[str, Any]:
        """Returns the summary."""
        for draft in self._folder.glob("*/.*.part"):  # of runs that were killed
            draft.unlink(missing_ok=True)
        try:
            with self._scratch:
                for image in self._images():
                    self._add(image)
                self._write_labels()
            self._manifest.save()  # or a kill would make these labels look like the user's
            summary = self._write_reports()
            self._manifest.remove_stale()
            self._manifest.notes["options"] = self._options.to_remember()
        finally:
            self._manifest.save()
        if spared := self._manifest.spared:
            more = f" and {len(spared) - MOST_NAMED} more" if len(spared) > MOST_NAMED else ""
            names = ", ".join(spared[:MOST_NAMED]) + more
            self.warnings.append(
                f"Left as they are in {self._folder}, though out of date, since they may hold your work: {names}. "
                "Force the export to replace them."
            )
        return summary

    def _all_categories(self) -> list[dict[str, Any]]:
        found = AnnotationSet()
        found.add_categories(self._options.like.categories if self._options.like else [])
        corrected = _ids(self._corrections.categories) if self._corrections else {}
        for name in (*self._spec.settings.classes, *corrected):
            found.add_categories([{"name": name, "supercategory": ""}])
        return sorted(found.categories, key=lambda category: category["id"])

    def _images(self) -> Iterator[Annotated]:
        images = self._contents.images(self._contents.splits(self._options.val, bool(self._options.yolo)))
        images = filter(self._is_in_folder, self._corrections.applied(images) if self._corrections else images)
        if self._options.masks:
            from reground.datasets.masking import masker  # slow to import

            assert self._options.segmenter
            images = map(masker(self._folder, self._options.segmenter, self._options.device), images)
        return map(self._contents.numbered, images)

    def _is_in_folder(self, image: Annotated) -> bool:
        """Copy a real picture in, unless the user has deleted its copy. A link would let other tools change theirs."""
        name = f"images/{image.name}"
        if not self._contents.is_real(image):
            return True
        if self._manifest.was_deleted(name) and not self._chunks[0].remakes_deleted:
            self._manifest.keep(name)
            return False
        assert image.picture
        with image.picture.open("rb") as file:
            self._manifest.write(name, iter(partial(file.read, BLOCK_BYTES), b""))
        return True

    def _add(self, image: Annotated) -> None:
        synthetic, split = not self._contents.is_real(image), image.split
        self._coco[None].add(image)
        self._names.append(image.name)
        self._counts["real"] += not synthetic
        if synthetic and len(self._first) < reports.SHEET_IMAGES:
            self._first.append(image)
        if self._options.yolo:
            text = yolo_labels(image, self._indices, bool(self._options.masks))
            self._manifest.write(f"labels/{Path(image.name).stem}.txt", text)
        if split and split != "train" and synthetic and self._counts[f"real {split}"]:
            self._counts["unused"] += 1  # a score on our own images would flatter them
        elif split:
            if split not in self._coco:
                self._coco[split], self._lists[split] = self._new_writer(), self._new_scratch()
            self._coco[split].add(image)
            self._lists[split].write(f"./images/{image.name}\n".encode())
            self._counts.update([split] if synthetic else [split, f"real {split}"])

    def _write_labels(self) -> None:
        splits = [split for split in ("train", "val", "test") if split in self._coco]
        for split in splits:
            self._manifest.write(f"{split}.json", self._coco[split].blocks())
        if self._options.yolo:
            for split in splits:
                self._lists[split].seek(0)
                self._manifest.write(f"{split}.txt", self._lists[split])
            self._manifest.write("data.yaml", yolo_config([category["name"] for category in self._categories], splits))
        if splits and "train" not in splits:
            self.warnings.append("No image is for training: all come from validation or test scenes.")
        if not self._corrections:
            self._manifest.write(LABELS, self._coco[None].blocks())
            self._manifest.notes["listed"] = self._names
            return
        self._manifest.keep(LABELS)
        self._manifest.notes["listed"] = sorted({*self._corrections.images, *self._corrections.taken_out})
        if self._is_outdated(self._corrections):
            self._manifest.write(NEW_LABELS, self._coco[None].blocks())
            self.warnings.append(
                f"{self._folder / LABELS} may hold your corrections, so it is left as it is. "
                f"{NEW_LABELS} has them too, and is up to date."
            )

    def _is_outdated(self, theirs: Corrections) -> bool:
        labels = (label for image in theirs.images.values() for label in image.labels)
        lacks_masks = self._options.masks and not all(label.fields.get("segmentation") for label in labels)
        same_ids = _ids(theirs.categories) == _ids(self._categories)
        return bool(lacks_masks) or not same_ids or set(theirs.images) != set(self._names)

    def _write_reports(self) -> dict[str, Any]:
        self._manifest.write("rejected.jsonl", reports.rejections(self._chunks))
        if self._first:
            self._manifest.write("sheet.png", reports.sheet(self._first))
        summary = reports.yields(self._chunks, list(self._indices), self._spec.class_of)
        splits = {key: self._counts[key] for key in ("train", "val", "test", "unused") if self._counts[key]}
        summary |= {"verified": self._spec.settings.verify, "real_images": self._counts["real"], "splits": splits}
        self._manifest.write("summary.json", json.dumps(summary).encode())
        return summary

    def _new_scratch(self) -> IO[bytes]:
        return self._scratch.enter_context(self._manifest.scratch())

    def _new_writer(self) -> CocoWriter:
        boxes = "a detector's boxes" if self._spec.settings.verify else "the requested boxes, and are not verified"
        info = {"description": f"Made by ReGround. Synthetic labels are {boxes}."}
        licenses = self._options.like.licenses if self._options.like and self._options.merge else []
        head = {"info": info, "licenses": licenses, "categories": self._categories}
        return CocoWriter(head, self._new_scratch(), self._new_scratch())


def _ids(categories: Sequence[dict[str, Any]]) -> dict[str, int]:
    return {category["name"]: category["id"] for category in categories}
