"""LabelMe's JSON. A shape becomes the box around it, and shapes with one label and group are one object."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

from reground.formats.annotations.record import Annotated, around, image_size, structured
from reground.formats.files import read_json

WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read_labelme(path: Path) -> Annotated:
    content, objects = read_json(path), dict[tuple[str, Any], list[Any]]()
    with structured(path, "a LabelMe file"):
        shapes, name = list(content["shapes"]), PureWindowsPath(content.get("imagePath") or path.stem).name
        image = Annotated(name, image_size(content["imageWidth"], content["imageHeight"]))
    for position, shape in enumerate(shapes, 1):
        with structured(f"{path}, shape {position}", "a LabelMe shape"):
            if shape["label"] == "__ignore__":
                image.left_out.append("shapes labelled __ignore__")
            elif shape.get("shape_type") in WITHOUT_AREA:
                image.left_out.append("points and lines")
            else:
                group = f"shape {position}" if shape.get("group_id") is None else shape["group_id"]
                box = around(_outline(shape))
                objects.setdefault((shape["label"], group), []).extend([box[:2], box[2:]])
    with structured(path, "a LabelMe file"):
        for (label, _), points in objects.items():
            image.add(label, around(points))
    return image


def _outline(shape: dict[str, Any]) -> list[Any]:
    if shape.get("shape_type") != "circle":
        return shape["points"]
    (x, y), radius = shape["points"][0], math.dist(*shape["points"])
    return [(x - radius, y - radius), (x + radius, y + radius)]
