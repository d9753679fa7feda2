"""LabelMe's JSON. A shape becomes the box around it, and shapes with one label and group are one object."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

from reground.formats.annotations.record import (
    Annotated,
    LeftOut,
    around,
    class_name,
    image_size,
    number,
    paired,
    structured,
)
from reground.formats.files import read_json

WITHOUT_AREA = ("point", "points", "line", "linestrip")
CIRCLE_POINTS = 32


def read_labelme(path: Path, left_out: LeftOut) -> Annotated:
    content, objects = read_json(path), dict[tuple[str, str], list[list[float]]]()
    with structured(path, "a LabelMe file"):
        shapes, name = list(content["shapes"]), PureWindowsPath(content.get("imagePath") or path.stem).name
        image = Annotated(name, image_size(content.get("imageWidth"), content.get("imageHeight")), file=path)
    for position, shape in enumerate(shapes, 1):
        with image.reading(f"{path}, shape {position}", "a LabelMe shape", left_out):
            if shape["label"] == "__ignore__":
                left_out.add("shapes labelled __ignore__")
            elif shape.get("shape_type") in WITHOUT_AREA:
                left_out.add("points and lines")
            else:
                group = f"shape {position}" if shape.get("group_id") is None else str(shape["group_id"])
                key, outline = (class_name(shape["label"]), group), _outline(shape)
                objects.setdefault(key, []).append(outline)
    for (label, _), outlines in objects.items():
        is_mask = all(len(outline) > 4 for outline in outlines)  # a rectangle has two points
        box = around([point for outline in outlines for point in paired(outline)])
        image.add(label, box, {"segmentation": outlines} if is_mask else {})
    return image


def _outline(shape: dict[str, Any]) -> list[float]:
    points = [(number(x), number(y)) for x, y in shape["points"]]
    box = around(points)
    if shape.get("shape_type") == "rectangle":
        return list(box)
    if shape.get("shape_type") == "circle":
        (x, y), radius = points[0], math.dist(*points)
        angles = (2 * math.pi * step / CIRCLE_POINTS for step in range(CIRCLE_POINTS))
        points = [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]
    return [value for point in points for value in point]
