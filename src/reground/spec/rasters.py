"""Masks and pictures inside a scene.

They are held as PNG data URIs, so that a scene is a plain value that needs no other file.
"""

import base64
import hashlib
import io
import os
import re
from pathlib import Path
from typing import cast

from PIL import ExifTags, Image, ImageOps

from reground.errors import InputError
from reground.spec.boxes import Box, in_fractions
from reground.spec.values import quoted

PREFIX = "data:image/png;base64,"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
MOST_PIXELS = 50_000_000
LONGEST_SIDE = 2048  # larger masks, control images and references are scaled down to this

RGB = tuple[int, int, int]
Source = str | os.PathLike[str] | Image.Image


class Embedded(str):
    """A data URI that we made, so a copy of its scene need not read and check it again."""


def decode(uri: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(uri.removeprefix(PREFIX))), formats=["PNG"])


def bounds(mask: str) -> Box:
    """The smallest box around a mask, in fractions."""
    image = decode(mask)
    return in_fractions(cast(Box, image.getbbox()), image.size)


def read_picture(source: Source) -> Image.Image:
    """A file, data URI or PIL image as upright RGBA."""
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise InputError(f"{quoted(source)} is not a picture. Give the path of an image file.")
    name = "the picture"
    try:
        if isinstance(source, Image.Image):
            image = source
        elif str(source).startswith(PREFIX):
            image = decode(str(source))
        else:
            image = Image.open(name := str(source))
        if image.width * image.height > MOST_PIXELS:
            raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
        if image.mode.startswith("I;16"):
            image = image.point(lambda level: level / 257)
        return ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}. Give a PNG or JPEG file.") from None


def upright_size(path: Path) -> tuple[int, int]:
    """Without decoding the pixels."""
    try:
        with Image.open(path) as image:
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) > 4  # a PNG's own method decodes
            return (image.height, image.width) if turned else image.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path}: {error}. Replace it, or take it out.") from None


def is_whole(path: Path) -> bool:
    """Whether an image file was written to its end. One that ends as a PNG or JPEG does is not decoded."""
    try:
        with path.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            if not file.read().endswith((b"IEND\xaeB`\x82", b"\xff\xd9")):
                read_picture(path)
    except (OSError, InputError):
        return False
    return True


def embed_picture(source: Source) -> str:
    if isinstance(source, Embedded) and decode(source).mode == "RGB":
        return source
    picture = read_picture(source)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return encode(Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture).convert("RGB"))


def embed_photo(source: Source) -> str:
    """Every pixel is kept, with any transparency and colour profile. Other metadata, such as a location, is not."""
    if isinstance(source, Embedded) and decode(source).mode in ("RGB", "RGBA"):
        return source
    photo = read_picture(source)
    profile = photo.info.get("icc_profile") or b""
    opaque = photo.getchannel("A").getextrema()[0] == 255
    return encode(photo.convert("RGB") if opaque else photo, profile if profile[16:20] == b"RGB " else None)


def embed_mask(source: Source) -> str:
    """Inside is the colour named by "FILE#rrggbb"; else what is opaque, if any of it is not; else what is bright."""
    if isinstance(source, Embedded) and decode(source).mode == "1":
        return source
    source, colour = split_colour(str(source)) if isinstance(source, str | Path) else (source, None)
    picture = read_picture(source)
    if colour:
        red, green, blue = bytes.fromhex(colour)
        mask = select_colour(picture, (red, green, blue))
    else:
        mask = _foreground(picture)
    mask.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if mask.getbbox() is None:
        raise InputError(f"The mask is empty: its colours are {_listed(picture)}. Paint the region white on black.")
    return encode(mask)


def split_colour(name: str) -> tuple[str, str | None]:
    """FILE#rrggbb, or a file's name alone."""
    chosen = re.fullmatch(r"(.+)#([0-9a-fA-F]{6})", name)
    return (chosen[1], chosen[2]) if chosen else (name, None)


def content_hash(picture: str) -> str:
    """The same for the same pixels, however they were compressed."""
    image = decode(picture)
    return hashlib.sha256(repr((image.mode, image.size)).encode() + image.tobytes()).hexdigest()


def main_colours(picture: Image.Image) -> list[RGB]:
    """The colours that cover at least a thousandth of a picture, commonest first. Blended edges cover less."""
    pixels = picture.width * picture.height
    counts = cast(list[tuple[int, RGB]], picture.convert("RGB").getcolors(pixels))
    return [colour for count, colour in sorted(counts, reverse=True) if count >= pixels / 1000]


def select_colour(picture: Image.Image, colour: RGB) -> Image.Image:
    import numpy as np  # slow to import, and most scenes have no mask

    return Image.fromarray((np.asarray(picture) == (*colour, 255)).all(-1))


def _foreground(picture: Image.Image) -> Image.Image:
    alpha = picture.getchannel("A")
    cut_out = alpha.getextrema()[0] == 0
    lit = [colour for colour in main_colours(picture) if max(colour) > 32]
    if not cut_out and len(lit) > 1 and any(max(colour) - min(colour) > 32 for colour in lit):
        raise InputError(f'The mask has several colours: {_listed(picture)}. Choose one, as in "FILE#rrggbb".')
    levels = alpha if cut_out else picture.convert("L")
    half = cast(int, levels.getextrema()[1]) / 2
    return levels.point(lambda level: 255 * (level > half), "1")


def _listed(picture: Image.Image) -> str:
    return ", ".join(f"#{bytes(colour).hex()}" for colour in main_colours(picture)[:10])


def encode(image: Image.Image, profile: bytes | None = None) -> Embedded:
    image.info.clear()
    large = image.width * image.height > LONGEST_SIDE**2
    image.save(file := io.BytesIO(), "PNG", icc_profile=profile, compress_level=1 if large else 6)
    return Embedded(PREFIX + base64.b64encode(file.getvalue()).decode())
