"""PNG, JPEG and WebP files that hold what made them."""

import json
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, PngImagePlugin

from reground.errors import InputError, blaming
from reground.formats import legacy
from reground.formats.files import check_writable, parse_json, write_bytes
from reground.formats.parameters import parameters
from reground.formats.record import Record
from reground.spec import rasters
from reground.spec.painting import blank, painted_pixels
from reground.spec.scene import Scene

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
QUALITY = 95
CHUNK = "reground"
PAINTED = "painted"  # a key of the record: outside its regions, the image is its source image

_TAG = b"reground\0"  # begins the record in a WebP's maker note, and in each of a JPEG's APP15 segments
_SEGMENT_BYTES = 65_000


def check_image_path(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} is not the name of a PNG, JPEG or WebP file. Use {path.stem or 'out'}.png.")
    check_writable(path, overwrite=overwrite)


def write_image(
    image: Image.Image, path: Path, record: Record | None = None, *, overwrite: bool, embed_pictures: bool = False
) -> None:
    """In the format that the suffix names. Local models are named from the file's folder."""
    check_image_path(path, overwrite=overwrite)
    kind, texts = FORMATS[path.suffix.lower()], {}
    if record:
        stored = _stored(record, kind == "PNG", path.parent, embed_pictures)
        texts = {"parameters": parameters(record), CHUNK: json.dumps(stored)}
        if len(texts[CHUNK]) > PngImagePlugin.MAX_TEXT_MEMORY - 2**20:
            raise InputError(f"The pictures for {path} are over 63 MB. Do not embed them.", "embed_pictures")
    options = _png_options(image, texts) if kind == "PNG" else _lossy_options(kind, texts)
    profile = image.info.get("icc_profile")
    if kind == "JPEG" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    write_bytes(path, rasters.file_bytes(image, kind, icc_profile=profile, **options), overwrite=overwrite)


def _stored(record: Record, lossless: bool, folder: Path, embed_pictures: bool) -> dict[str, Any]:
    """A lossless image can stand in for its source, if what was painted over had no effect."""
    painted = record.scene.source_image and lossless and not (record.settings.strength or record.settings.upscale)
    if painted:
        record = record.replace(scene=record.scene.replace(source_image=None))
    elif embed_pictures and record.scene.paints and (record.settings.strength or 1) == 1:
        record = record.replace(scene=_with_painted_pixels_blank(record.scene))
    return record.to_json(folder, embed_pictures=embed_pictures) | ({PAINTED: True} if painted else {})


def _with_painted_pixels_blank(scene: Scene) -> Scene:
    """What was erased or painted over had no effect on the image, and may be what its maker wanted gone."""
    source = rasters.decode(scene.source_image or "")
    blank(source, painted_pixels(scene, source.size))
    return scene.replace(source_image=source)


def _png_options(image: Image.Image, texts: dict[str, str]) -> dict[str, Any]:
    chunks = PngImagePlugin.PngInfo()
    for key, text in texts.items():
        chunks.add_text(key, text)
    return {"pnginfo": chunks, "compress_level": rasters.compress_level(image)}


def _lossy_options(kind: str, texts: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {"quality": QUALITY, "subsampling": 0}
    if not texts:
        return options
    exif, record = Image.Exif(), texts[CHUNK].encode()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    tags[ExifTags.Base.UserComment] = b"UNICODE\0" + texts["parameters"].encode("utf-16-be")[:_SEGMENT_BYTES]
    if kind == "WEBP":
        tags[ExifTags.Base.MakerNote] = _TAG + record
    else:  # a JPEG's EXIF is one segment, which masks would overflow
        parts = [_TAG + record[start : start + _SEGMENT_BYTES] for start in range(0, len(record), _SEGMENT_BYTES)]
        options["extra"] = b"".join(b"\xff\xef" + (len(part) + 2).to_bytes(2) + part for part in parts)
    return options | {"exif": exif}


def record_text(image: Image.Image) -> str | bytes | None:
    """The JSON that an image file of ours holds."""
    if image.format == "PNG":
        return image.info.get(CHUNK) or getattr(image, "text", {}).get(CHUNK)  # the second reads past the pixels
    note = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.MakerNote)
    parts = [note, *(data for _, data in getattr(image, "applist", ()))]
    return b"".join(part[len(_TAG) :] for part in parts if isinstance(part, bytes) and part.startswith(_TAG)) or None


def read_record(path: Path) -> Record:
    record = parse_record(path)
    return record.replace(model=record.model.found_from(path.parent))


def parse_record(file: Path | BinaryIO) -> Record:
    """No picture but the file itself is read."""
    fields = stored_fields(file)
    with rasters.opened(file) as image, blaming(file if isinstance(file, Path) else ""):
        source: rasters.Source | None = legacy.pop_source(fields, image)
        if fields.pop(PAINTED, False):
            source = file if isinstance(file, Path) else image
        record = Record.from_json(fields)
        return record.replace(scene=record.scene.replace(source_image=source)) if source else record


def stored_fields(file: Path | BinaryIO) -> dict[str, Any]:
    with rasters.opened(file) as image, blaming(file if isinstance(file, Path) else ""):
        if text := record_text(image):
            return parse_json(text)
        raise InputError("It holds no scene. Use the file as ReGround wrote it: editors and web sites drop metadata.")
