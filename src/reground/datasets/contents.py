"""What a finished data set holds: real and synthetic images, each with its name, id, split and labels."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeGuard

from reground.datasets.splits import Member, Splits
from reground.formats.annotations.record import Annotated, Label
from reground.runs.chunk import Chunk, Entry, entries_of
from reground.spec.boxes import in_pixels
from reground.spec.fingerprints import fingerprint

LONGEST_STEM = 100


class Contents:
    """The records are read again on each pass, so memory does not grow with the synthetic images."""

    def __init__(
        self, chunks: list[Chunk], class_of: Callable[[str], str], real: Sequence[Annotated], merge: bool
    ) -> None:
        """Without `merge`, the `real` images only say which pictures are for validation."""
        self._chunks, self._class_of = chunks, class_of
        self._real = [image for image in real if merge or image.split in ("val", "test")]
        self._group_of = cache(fingerprint)
        self._merged = _renamed(self._real, self._group_of) if merge else []
        self._merged_names = {image.name for image in self._merged}

    def is_real(self, image: Annotated) -> bool:
        return image.name in self._merged_names

    def splits(self, share: float | None, needs_val: bool) -> Splits:
        def members() -> Iterator[Member]:
            for image in self._real:
                yield Member(self._group_of(image.picture), image.split, bool(self._merged))
            for index, entry in entries_of(self._chunks):
                yield Member(_group(index, entry), entry.get("split"), bool(entry["file"]))

        return Splits(members(), share, needs_val)

    def images(self, splits: Splits) -> Iterator[Annotated]:
        """The real ones come first."""
        by_group = {self._group_of(image.picture): image.fields["id"] for image in reversed(self._merged)}
        for image in self._merged:
            yield replace(image, split=splits.of(self._group_of(image.picture), image.split))
        first_id = max((image.fields["id"] for image in self._merged), default=0) + 1
        for index, entry in entries_of(self._chunks):
            if entry["file"]:
                fields = {"id": first_id + index, "synthetic": True, "scene": index, "seed": entry["seed"]}
                fields |= {"source_id": by_group[entry["source"]]} if entry.get("source") in by_group else {}
                picture, split = self._chunks[0].folder / entry["file"], splits.of(_group(index, entry))
                size, labels = (entry["size"][0], entry["size"][1]), self._labels(entry)
                yield Annotated(
                    picture.name, size, labels, entry["prompt"], picture=picture, split=split, fields=fields
                )

    def numbered(self, image: Annotated) -> Annotated:
        """With an id for each label. A real label keeps its own, unless an earlier one had it."""
        labels = []
        for label in image.labels:
            fields = dict(label.fields)
            if not self.is_real(image) or not _is_id(fields.get("id")) or fields["id"] not in self._unused_ids:
                if "id" in fields and self.is_real(image):
                    fields.setdefault("source_id", fields["id"])
                fields["id"] = next(self._new_ids)
            self._unused_ids.discard(fields["id"])
            labels.append(replace(label, fields={"synthetic": not self.is_real(image)} | fields))
        return replace(image, labels=labels)

    @cached_property
    def _unused_ids(self) -> set[int]:
        return {
            label.fields["id"] for image in self._merged for label in image.labels if _is_id(label.fields.get("id"))
        }

    @cached_property
    def _new_ids(self) -> Iterator[int]:
        ids = (label.fields.get("id") for image in self._merged for label in image.labels)
        return count(max(filter(_is_id, ids), default=0) + 1)

    def _labels(self, entry: Entry) -> list[Label]:
        labels = []
        for kept in entry.get("kept", ()):
            fields = {"synthetic": False, **kept["fields"]}
            if "id" in fields:
                fields["source_id"] = fields.pop("id")
            labels.append(Label(self._class_of(kept["class"]), in_pixels(kept["box"], entry["size"]), fields))
        for at, (name, box) in enumerate(zip(entry["classes"], entry["boxes"], strict=True)):
            x0, y0, x1, y1 = (round(corner, 2) for corner in in_pixels(box, entry["size"]))
            score = {"detector_score": round(entry["scores"][at], 3)} if entry["scores"] else {}
            labels.append(Label(self._class_of(name), (x0, y0, x1, y1), {"synthetic": True} | score))
        return labels


def _group(index: int, entry: Entry) -> Hashable:
    return entry.get("source", index)


def _is_id(value: Any) -> TypeGuard[int]:
    return isinstance(value, int) and value >= 0


def _renamed(images: Sequence[Annotated], hash_of: Callable[[Path], str]) -> list[Annotated]:
    """With ids and file stems that clash with nothing. A name has a hash, so it never comes to mean another picture."""
    stems, taken, renamed = Counter[str](), set[int](), []
    new_ids = count(max((image.fields["id"] for image in images if _is_id(image.fields.get("id"))), default=0) + 1)
    for image in images:
        assert image.picture
        stem = re.sub(r"[^\w.-]", "_", image.picture.stem)[:LONGEST_STEM]
        stem = f"real-{stem}-{hash_of(image.picture)[:6]}"
        stems[stem.casefold()] += 1
        name = stem + (f"-{stems[stem.casefold()]}" if stems[stem.casefold()] > 1 else "") + image.picture.suffix
        fields = {"synthetic": False, **image.fields}
        if not _is_id(fields.get("id")) or fields["id"] in taken:
            fields |= {"id": next(new_ids)} | ({"original_id": fields["id"]} if "id" in fields else {})
        taken.add(fields["id"])
        renamed.append(replace(image, name=name, fields=fields))
    return renamed
