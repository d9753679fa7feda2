"""What a data set says of itself: its yield, the scenes that stayed out, and a sheet of its first images."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import ImageOps

from reground.formats.annotations.record import Annotated
from reground.formats.drawing import LEGIBLE_SIDE, contact_sheet, draw_regions
from reground.runs.chunk import Chunk, entries_of
from reground.spec.boxes import in_fractions
from reground.spec.prompts import escape
from reground.spec.rasters import file_bytes, read_rgb
from reground.spec.scene import Region, Scene

SHEET_IMAGES, SHEET_COLUMNS = 24, 6


def rejections(chunks: list[Chunk]) -> Iterator[bytes]:
    for index, entry in entries_of(chunks):
        if not entry["file"]:
            reasons = [f"{kind} {what}".strip() for kind, what in _faults(entry)]
            line = {"scene": index, "seed": entry["seed"], "attempts": entry["attempts"], "reasons": reasons}
            yield json.dumps(line).encode() + b"\n"


def yields(chunks: list[Chunk], classes: Sequence[str], class_of: Callable[[str], str]) -> dict[str, Any]:
    totals, asked, labelled, reasons = Counter(scenes=0, images=0), Counter[str](), Counter[str](), Counter[str]()
    for _, entry in entries_of(chunks):
        totals.update(scenes=1, images=int(bool(entry["file"])), attempts=entry["attempts"])
        asked.update(map(class_of, entry["classes"]))
        labelled.update(map(class_of, entry["classes"]) if entry["file"] else ())
        reasons.update({kind for kind, _ in _faults(entry)})
    by_class = {name: {"requested": asked[name], "labelled": labelled[name]} for name in classes}
    return {**totals, "rejected": dict(sorted(reasons.items())), "classes": by_class}


def _faults(entry: dict[str, Any]) -> list[tuple[str, str]]:
    return [("deleted", entry["deleted"])] if "deleted" in entry else entry.get("faults", [])


def sheet(images: Sequence[Annotated]) -> bytes:
    panels = []
    for image in images:
        assert image.picture
        regions = [
            Region(phrase=escape(label.name), box=in_fractions(label.box, image.size or (1, 1)))
            for label in image.labels
        ]
        small = ImageOps.contain(read_rgb(image.picture), (LEGIBLE_SIDE, LEGIBLE_SIDE))
        drawn = draw_regions(small, Scene(prompt="", regions=regions))
        panels.append(ImageOps.pad(drawn, (LEGIBLE_SIDE, LEGIBLE_SIDE), color="white"))
    rows = [panels[at : at + SHEET_COLUMNS] for at in range(0, len(panels), SHEET_COLUMNS)]
    return file_bytes(contact_sheet(rows, [""] * len(rows[0]), title="The first images, with their labels"), "PNG")
