"""COCO's instances and captions."""

from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.formats.annotations.record import Annotated, around, image_size, number, structured
from reground.formats.files import read_json
from reground.spec.values import quoted

MOST_BYTES = 2**31  # COCO's own training set has 450 MB


def read_coco(path: Path, captions: Path | None = None) -> dict[Any, Annotated]:
    """By image id. An image's caption is the one with the lowest id, or its own `caption` entry."""
    content = read_json(path, MOST_BYTES)
    with structured(path, "a COCO file"):
        names, images = {category["id"]: category["name"] for category in content["categories"]}, {}
        for image in content["images"]:
            if image["id"] in images:
                raise InputError(f"Two images have the id {quoted(image['id'])}. Give each its own.")
            size = image_size(image["width"], image["height"])
            images[image["id"]] = Annotated(
                str(image.get("file_name", image["id"])), size, caption=image.get("caption")
            )
        annotations = list(content["annotations"])
    for position, annotation in enumerate(annotations, 1):
        with structured(f"{path}, annotation {position}", "a COCO annotation"):
            image, name = _listed(images, annotation, "image_id"), _listed(names, annotation, "category_id")
            if annotation.get("iscrowd") in (1, "1"):
                image.left_out.append("crowds")
            else:
                image.add(name, _corners(annotation))
    if captions:
        _add_captions(images, captions)
    return images


def _listed(known: dict[Any, Any], annotation: dict[str, Any], key: str) -> Any:
    if annotation[key] not in known:
        raise InputError(f"Its {key} is {quoted(annotation[key])}, which the file does not list.")
    return known[annotation[key]]


def _corners(annotation: dict[str, Any]) -> tuple[float, ...]:
    if not annotation.get("bbox") and annotation.get("segmentation"):
        outline = [value for polygon in annotation["segmentation"] for value in polygon]
        return around(list(zip(outline[::2], outline[1::2], strict=True)))
    x, y, width, height = map(number, annotation["bbox"])
    return x, y, x + width, y + height


def _add_captions(images: dict[Any, Annotated], path: Path) -> None:
    content = read_json(path, MOST_BYTES)
    with structured(path, "a COCO captions file"):
        # Two files may number their images differently, so names come before ids.
        by_name = {image.name: image for image in images.values()}
        listed = {
            item["id"]: by_name.get(item["file_name"]) for item in content.get("images", ()) if "file_name" in item
        }
        for caption in sorted(content["annotations"], key=lambda caption: caption["id"], reverse=True):
            if image := listed.get(caption["image_id"], images.get(caption["image_id"])):
                image.caption = caption["caption"]
        if not any(image.caption for image in images.values()):
            raise InputError("It has a caption for none of the images. Give the captions of the same split.")
