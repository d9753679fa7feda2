"""COCO's instances and captions."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.formats.annotations.record import (
    Annotated,
    AnnotationSet,
    around,
    class_name,
    image_size,
    number,
    structured,
)
from reground.formats.annotations.splits import split_named
from reground.formats.files import read_json
from reground.spec.boxes import Box
from reground.spec.values import quoted

MOST_BYTES = 2**31  # COCO's own training set has 450 MB


def read_coco(paths: Sequence[Path], captions: Path | None = None) -> AnnotationSet:
    """An image's caption is its first in `captions`, else in a captions file among `paths`, else its `caption` key."""
    found, beside = AnnotationSet(), []
    for path in paths:
        try:
            content = read_json(path, MOST_BYTES)
            with structured(path, "a COCO file"):
                if len(paths) > 1 and any("caption" in record for record in content["annotations"][:1]):
                    beside.append((path, content))
                else:
                    _add_instances(found, path, content)
        except InputError as error:
            if len(paths) == 1:
                raise
            found.left_out.add("files that cannot be read", str(error))
    if captions and not _add_captions(found.images, captions, read_json(captions, MOST_BYTES)):
        raise InputError(f"{captions} has a caption for none of the images. Give the captions of the same split.")
    for path, content in () if captions else beside:
        with found.left_out.on_error("files that cannot be read"):
            _add_captions(found.images, path, content)
    return found


def _add_instances(found: AnnotationSet, path: Path, content: dict[str, Any]) -> None:
    categories, images = {}, dict[Any, Annotated]()
    for position, category in enumerate(content["categories"], 1):
        with found.left_out.on_error("broken records"), structured(f"{path}, category {position}", "a COCO category"):
            categories[_key(category["id"])] = category | {"name": class_name(category["name"])}
    for position, record in enumerate(content["images"], 1):
        with found.left_out.on_error("broken records"), structured(f"{path}, image {position}", "a COCO image"):
            if twin := images.get(_key(record["id"])):
                twin.complete = False  # it gets the labels of both
                raise InputError(f"Two images have the id {quoted(record['id'])}. Give each its own.")
            images[_key(record["id"])] = _image(path, record)
    orphans = Annotated("", None)
    for position, record in enumerate(content["annotations"], 1):
        image = images.get(_key(record.get("image_id")), orphans) if isinstance(record, dict) else orphans
        with image.reading(f"{path}, annotation {position}", "a COCO annotation", found.left_out):
            for key, listed in (("image_id", images), ("category_id", categories)):
                if _key(record[key]) not in listed:
                    raise InputError(f"Its {key} is {quoted(record[key])}, which the file does not list.")
            name = categories[_key(record["category_id"])]["name"]
            corners = _corners(record)
            del record["image_id"], record["category_id"]
            image.add(name, corners, record)
    found.add_categories(list(categories.values()))
    found.images += images.values()
    found.licenses = found.licenses or content.get("licenses") or []


def _key(identifier: Any) -> str:
    """Tools write the same id as 7, 7.0 and "7"."""
    return str(identifier).removesuffix(".0")


def _image(path: Path, record: dict[str, Any]) -> Annotated:
    size, caption = image_size(record.get("width"), record.get("height")), record.get("caption")
    image = Annotated(str(record.get("file_name", record["id"])), size, file=path, fields=record)
    image.caption, image.split = caption if isinstance(caption, str) else None, split_named(str(record.get("split")))
    return image


def _corners(record: dict[str, Any]) -> Box:
    if not record.get("bbox"):
        if not record.get("segmentation"):
            raise InputError("It has neither a box nor a mask. Give it one.")
        from reground.formats.annotations.masks import bounds  # slow to import

        return bounds(record["segmentation"])
    x, y, width, height = map(number, record["bbox"])
    attributes = record.get("attributes")
    if not isinstance(attributes, dict) or not attributes.get("rotation"):
        return x, y, x + width, y + height
    # CVAT stores the box as it was before it was turned about its centre.
    angle = math.radians(number(attributes["rotation"]))
    cos, sin, x, y = abs(math.cos(angle)), abs(math.sin(angle)), x + width / 2, y + height / 2
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return around([(x - across, y - down), (x + across, y + down)])


def _add_captions(images: Sequence[Annotated], path: Path, content: dict[str, Any]) -> bool:
    """Whether it had any. Two files may number their images differently, so names come before ids."""
    with structured(path, "a COCO captions file"):
        records = sorted(content["annotations"], key=lambda record: record["id"], reverse=True)
        by_id = {_key(record["image_id"]): str(record["caption"]) for record in records}
        names = {
            record["file_name"]: _key(record["id"]) for record in content.get("images", ()) if "file_name" in record
        }
    split, matched = split_named(path.stem), False
    for image in images:
        if split and split_named(image.file.stem) not in (None, split) and not names:
            continue
        if caption := by_id.get(names.get(image.name, "") if names else _key(image.fields["id"])):
            image.caption, matched = caption, True
    return matched
