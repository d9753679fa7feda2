"""The same boxes as files of each annotation format."""

import json
from pathlib import Path

from PIL import Image

NAMES, SIZE = ["cat", "no", "café table"], (400, 200)
THINGS = [("cat", (40, 20, 200, 100)), ("cat", (0, 100, 100, 200)), ("café table", (200, 50, 400, 150))]


def coco(things):
    boxes = [
        {"id": at, "image_id": 7, "category_id": 10 + NAMES.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for at, (name, (x0, y0, x1, y1)) in enumerate(things)
    ]
    images = [{"id": 7, "file_name": "a.jpg", "width": SIZE[0], "height": SIZE[1]}]
    categories = [{"id": 10 + at, "name": name} for at, name in enumerate(NAMES)]
    return {"a.json": json.dumps({"images": images, "annotations": boxes, "categories": categories}, indent=1)}


def voc(things):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    part = f"<part><name>head</name><bndbox>{corners.format(1, 1, 2, 2)}</bndbox></part>"
    objects = (
        f"<object>{part}<name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>\n" for name, box in things
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*SIZE)
    return {"Annotations/a.xml": f"<annotation>\n{size}\n{''.join(objects)}</annotation>", "ImageSets/cat.txt": "a 1\n"}


def labelme(things, more=()):
    shapes = [{"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for name, box in things]
    content = {"version": "5", "flags": {}, "shapes": [*shapes, *more], "imageWidth": SIZE[0], "imageHeight": SIZE[1]}
    return {"a.json": json.dumps(content, indent=1)}


def yolo(things):
    lines = (
        f"{NAMES.index(name)} {(x0 + x1) / 800} {(y0 + y1) / 400} {(x1 - x0) / 400} {(y1 - y0) / 200}\n"
        for name, (x0, y0, x1, y1) in things
    )
    names = "names:\n" + "".join(f"  {at}: {name}\n" for at, name in enumerate(NAMES))
    return {
        "labels/train/a.txt": "".join(lines),
        "data.yaml": names,
        "train.txt": "a.jpg\n",
        "README.dataset.txt": "Hi",
    }


FORMATS = [coco, voc, labelme, yolo]


def written(folder, files, windows=False):
    """A file whose text is None is a picture."""
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", SIZE).save(path)
            continue
        if windows:
            path, text = path.with_suffix(path.suffix.upper()), "\ufeff" + text.replace("\n", "\r\n\r\n")
            path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        path.write_bytes(text.encode())
    return Path(folder)
