"""Masks and pictures inside a scene. Each is a string, so that a scene is a plain value.

A source image that came from a file is its path. Everything else is small, and is held as a PNG data URI.
"""

import base64
import hashlib
import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, cast

from cachetools import LRUCache, cached
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reground.errors import InputError
from reground.spec.boxes import Box, in_fractions
from reground.spec.fingerprints import sha256_of
from reground.spec.masks import mask_of, on_black
from reground.spec.values import quoted

PREFIX = "data:image/png;base64,"
WITHHELD = "withheld:"  # then SHA256:NAME of a picture that a saved image was made with, and does not hold
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "PSD")  # EPS would start a program
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".bmp", ".tif", ".tiff", ".pgm", ".ppm")
MOST_PIXELS = 50_000_000
CACHED_PIXELS = 50_000_000  # of decoded source images. A batch within this has each of them decoded once
LONGEST_SIDE = 2048  # larger masks, control images and references are scaled down to this

RGB = tuple[int, int, int]
Source = str | os.PathLike[str] | Image.Image


class Embedded(str):
    """A data URI that we made, so a copy of its scene need not read and check it again."""

    origin: str | None = None  # SHA256:NAME of the file that it was read from


class Linked(str):
    """The absolute path of a source image, of which only the header has been read."""

    size: tuple[int, int]
    stamp: tuple[int, int]


class UnknownFormatError(InputError):
    """The file is no picture that we read."""


def decode(picture: str) -> Image.Image:
    """The pixels of a scene's mask or picture, which the caller may change."""
    if isinstance(picture, Linked):
        return _photo_pixels(picture, picture.stamp).copy()
    if picture.startswith(WITHHELD):
        refuse_withheld(picture, "The picture")
    return Image.open(io.BytesIO(base64.b64decode(picture.removeprefix(PREFIX))), formats=["PNG"])


def size_of(picture: str) -> tuple[int, int]:
    """Without decoding the pixels."""
    return picture.size if isinstance(picture, Linked) else decode(picture).size


@lru_cache(256)  # `Scene.boxes` asks each time
def bounds(mask: str) -> Box:
    """The smallest box around a mask, in fractions."""
    image = decode(mask)
    return in_fractions(cast(Box, image.getbbox()), image.size)


@contextmanager
def opened(source: Source | BinaryIO) -> Iterator[Image.Image]:
    """A file, data URI or PIL image, perhaps not yet decoded. Faults in decoding it within the block are explained."""
    if not isinstance(source, str | os.PathLike | Image.Image | io.IOBase):
        raise InputError(f"{quoted(source)} is not a picture. Give the path of an image file.")
    name = str(source) if _is_path(source) else "the picture"
    try:
        if isinstance(source, Image.Image):
            yield _within_limit(source)
        elif isinstance(source, io.IOBase):
            yield _open(cast(BinaryIO, source), name)
        elif not _is_path(source):
            yield _within_limit(decode(str(source)))
        else:
            with Path(name).open("rb") as file:  # given a path, Pillow scrambles a TIFF that has an orientation
                yield _open(file, name)
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        if isinstance(error, Image.DecompressionBombError):
            raise InputError(f"Cannot read {name}: it has over {MOST_PIXELS:,} pixels. Scale it down.") from None
        if "MAX_TEXT" in str(error):
            raise InputError(
                f"Cannot read {name}: its metadata is over Pillow's limit of 1 MB a block. Export it without metadata."
            ) from None
        if cause := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {cause}. Check the path.") from None
        raise InputError(f"Cannot read {name}: {error}. Replace it with a whole copy.") from None


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not str(source).startswith((PREFIX, WITHHELD))


def _open(file: BinaryIO, name: str) -> Image.Image:
    try:
        return _within_limit(Image.open(file, formats=FORMATS))
    except UnidentifiedImageError:
        file.seek(0)
    if not re.match(rb"....ftyp(he[iv]|m[is]f1)", file.read(12), re.DOTALL):
        raise UnknownFormatError(f"Cannot read {name}: it is not a picture of a known format. Give a PNG or JPEG file.")
    try:
        from pillow_heif import HeifImageFile  # not a dependency, because its wheels are under the GPL
    except ImportError:
        raise InputError(f"Cannot read {name}: it is HEIC. Export it as JPEG, or pip install pillow-heif.") from None
    file.seek(0)
    return _within_limit(HeifImageFile(file))


def _within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    return image


def read_picture(source: Source | BinaryIO) -> Image.Image:
    """As upright RGBA."""
    picture = _read(source)
    return picture if picture.mode == "RGBA" else picture.convert("RGBA")


def read_rgb(source: Source) -> Image.Image:
    """As upright RGB. What is transparent shows its own colour."""
    picture = _read(source)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _read(source: Source | BinaryIO) -> Image.Image:
    """Upright, as RGB if it is stored so, and otherwise as RGBA. A photo is too large to convert there and back."""
    with opened(source) as image:
        upright = _in_8_bits(ImageOps.exif_transpose(image) if _orientation(image) > 1 else image)
        return upright.convert("RGB" if upright.mode == "RGB" and not upright.has_transparency_data else "RGBA")


def upright_size(source: Source) -> tuple[int, int]:
    """Without decoding the pixels."""
    with opened(source) as image:
        return (image.height, image.width) if _orientation(image) > 4 else image.size


def _orientation(image: Image.Image) -> int:
    """Pillow turns a TIFF itself. A PNG's own `getexif` would decode it."""
    value = 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deeper greys. White is the first usual maximum that holds them all."""
    if not image.mode.startswith(("I", "F")):
        return image
    import numpy as np  # slow to import

    levels = np.nan_to_num(np.asarray(image, "float32")).clip(0)
    usual = (1, 255, 65535) if image.mode == "F" else (255, 65535)
    white = next((level for level in usual if levels.max() <= level), levels.max())
    return Image.fromarray((levels * (255 / white)).round().astype("uint8"))


def is_whole(path: Path) -> bool:
    """Whether an image file was written to its end. One that ends as a PNG or JPEG does is not decoded."""
    try:
        with path.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            if not file.read().endswith((b"IEND\xaeB`\x82", b"\xff\xd9")):
                _read(path)
    except (OSError, InputError):
        return False
    return True


def embed_picture(source: Source) -> str:
    if _is_withheld(source) or (isinstance(source, Embedded) and decode(source).mode == "RGB"):
        return cast(str, source)
    picture = read_picture(source)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    embedded = encode(on_black(picture))
    embedded.origin = _origin(str(source)) if _is_path(source) else None
    return embedded


def link_photo(source: Source) -> str:
    """A file stays where it is, and is decoded when an image is made of it. Anything else is embedded."""
    if isinstance(source, Linked) or _is_withheld(source):
        return cast(str, source)
    if not _is_path(source):
        return embed_photo(source)
    size, path = upright_size(source), Path(str(source))
    linked = Linked(path.parent.resolve() / path.name)
    linked.size, linked.stamp = size, _stamp(path)
    return linked


def embed_photo(source: Source) -> str:
    if isinstance(source, Embedded) and decode(source).mode in ("RGB", "RGBA"):
        return source
    photo = _read_photo(source)
    return encode(photo, photo.info.get("icc_profile"))


def _read_photo(source: Source) -> Image.Image:
    """Every pixel is kept, with any transparency and colour profile. Other metadata, such as a location, is not."""
    photo = _read(source)
    profile = photo.info.get("icc_profile") or b""
    photo.info = {"icc_profile": profile} if profile[16:20] == b"RGB " else {}
    return photo.convert("RGB") if photo.mode == "RGBA" and photo.getchannel("A").getextrema()[0] == 255 else photo


@cached(LRUCache(CACHED_PIXELS, getsizeof=lambda image: image.width * image.height), lock=threading.Lock())
def _photo_pixels(path: str, stamp: tuple[int, int]) -> Image.Image:
    photo = _read_photo(path)
    if _stamp(Path(path)) != stamp:
        raise InputError(f"{path} was changed after its scene was read. Read the scene again.", "source_image")
    return photo


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def withhold(picture: str) -> str:
    """What names a picture in a saved image, which may be published."""
    if picture.startswith(WITHHELD):
        return picture
    origin = _linked_origin(picture, picture.stamp) if isinstance(picture, Linked) else getattr(picture, "origin", None)
    return WITHHELD + (origin or f"{content_hash(picture)}:")


def same_picture(stored: str, given: str) -> bool:
    """A withheld picture has the hash of its file, or that of its pixels if it came from none."""
    return content_hash(stored) in (content_hash(withhold(given)), content_hash(given))


def refuse_withheld(picture: str, name: str, field: str | None = None) -> NoReturn:
    digest, _, file = picture.removeprefix(WITHHELD).partition(":")
    called = f"{quoted(file)} (SHA-256 {digest[:12]}...)" if file else "a picture"
    raise InputError(f"{name} was {called}, which the earlier image does not hold. Give it again.", field)


def _is_withheld(source: object) -> bool:
    return isinstance(source, str) and re.fullmatch(f"{WITHHELD}[0-9a-f]{{64}}:.{{0,255}}", source) is not None


@lru_cache(1024)
def _linked_origin(path: str, stamp: tuple[int, int]) -> str:
    return _origin(path)


def _origin(path: str) -> str:
    return f"{sha256_of(Path(path))}:{Path(path).name}"


def embed_mask(source: Source) -> str:
    """A path may choose a colour, as in "FILE#rrggbb"."""
    if isinstance(source, Embedded) and decode(source).mode == "1":
        return source
    source, colour = split_colour(str(source)) if isinstance(source, str | Path) else (source, None)
    mask = mask_of(read_picture(source), colour)
    mask.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if mask.getbbox() is None:
        raise InputError(f"The mask is too thin to survive scaling to {LONGEST_SIDE} pixels. Paint it thicker.")
    return encode(mask)


def split_colour(name: str) -> tuple[str, str | None]:
    """FILE#rrggbb, or a file's name alone."""
    chosen = re.fullmatch(r"(.+)#([0-9a-fA-F]{6})", name)
    return (chosen[1], chosen[2]) if chosen else (name, None)


def content_hash(picture: str) -> str:
    """Of a linked file's bytes, and otherwise of the pixels, however they were compressed."""
    if isinstance(picture, Linked) or picture.startswith(WITHHELD):
        return withhold(picture).split(":")[1]
    image = decode(picture)
    return hashlib.sha256(repr((image.mode, image.size)).encode() + image.tobytes()).hexdigest()


def compress_level(image: Image.Image) -> int:
    """For a PNG. The usual level takes seconds on a photograph."""
    return 1 if image.width * image.height > LONGEST_SIDE**2 else 6


def file_bytes(image: Image.Image, format: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def encode(image: Image.Image, profile: bytes | None = None) -> Embedded:
    image.info.clear()
    data = file_bytes(image, "PNG", icc_profile=profile, compress_level=compress_level(image))
    return Embedded(PREFIX + base64.b64encode(data).decode())
