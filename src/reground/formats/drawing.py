"""Pictures about pictures: labelled regions, attention maps and contact sheets."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont
from PIL.PngImagePlugin import PngInfo

from reground.errors import InputError
from reground.formats.files import check_writable, write_bytes
from reground.spec import rasters
from reground.spec.boxes import Box
from reground.spec.scene import Scene

# Okabe and Ito's palette, which colour-blind readers can tell apart
PALETTE = ("#56b4e9", "#e69f00", "#2fc39b", "#cc79a7", "#f0e442", "#ee7733")
VERDICTS = {True: ("#2fc39b", ""), False: ("#ff6b5e", ": missing"), None: ("#bbbbbb", ": unchecked")}
LEGIBLE_SIDE = 256
TEXT_SIZE, GAP = 13, 8
SHEET_CHUNK = "reground-comparison"


def draw_regions(
    image: Image.Image,
    scene: Scene,
    only: str | None = None,
    verdicts: Sequence[bool | None] | None = None,
    extras: Sequence[tuple[str, Box]] = (),
) -> Image.Image:
    """`image` with its regions, or `only` those of one phrase, and the `extras` that no region asked for."""
    canvas, phrases = legible(image), list(dict.fromkeys(region.phrase for region in scene.regions))
    for index, (region, box) in enumerate(scene.placed):
        if only not in (None, region.phrase):
            continue
        colour, note = (
            VERDICTS[verdicts[index]] if verdicts else (PALETTE[phrases.index(region.phrase) % len(PALETTE)], "")
        )
        label = "".join(textwrap.wrap(region.phrase, 32, max_lines=1, placeholder="...")) + note
        if region.action == "erase":
            label = "erase" + note.replace("missing", "not erased")
        _outline(canvas, box, region.mask, label, colour)
    for name, box in extras:
        _outline(canvas, box, None, f"extra {name}", VERDICTS[False][0])
    return canvas


def legible(image: Image.Image) -> Image.Image:
    """A copy that is large enough for labels."""
    zoom = -(-LEGIBLE_SIDE // min(image.size))
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.LANCZOS)


def _outline(canvas: Image.Image, box: Box, mask: str | None, label: str, colour: str) -> None:
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(max(TEXT_SIZE, min(canvas.size) // 32))
    x0, y0, x1, y1 = (corner * (side - 1) for corner, side in zip(box, canvas.size * 2, strict=True))
    if mask:
        filled = rasters.decode(mask).convert("L").resize(canvas.size)
        canvas.paste(colour, mask=ImageChops.subtract(filled, filled.filter(ImageFilter.MinFilter(5))))
    else:
        draw.rectangle((x0, y0, x1, y1), outline=colour, width=2)
    width, height = draw.textlength(label, font) + 6, font.getbbox("Ag")[3] + 2
    left, top = max(0, min(x0, canvas.width - width)), max(0, y0 - height)
    draw.rectangle((left, top, left + width, top + height), fill=colour)
    draw.text((left + 3, top), label, fill="black", font=font)


def draw_attention(image: Image.Image, scene: Scene, maps: Mapping[str, NDArray[np.float32]]) -> Image.Image:
    """The image, and then for each phrase the image lit where that phrase's attention is."""
    panels, labels = [draw_regions(image, scene)], ["image"]
    dimmed = image.convert("L").point(lambda level: level // 3).convert("RGB")
    for phrase, attention in maps.items():
        levels = Image.fromarray((230 * attention / attention.max()).astype(np.uint8))
        lit = dimmed.copy()
        lit.paste("#ffd24a", mask=levels.resize(image.size, Image.Resampling.BICUBIC))
        panels.append(draw_regions(lit, scene, only=phrase))
        labels.append(f"{phrase} (peak {attention.max():.3f})")
    return contact_sheet([panels], labels, title=scene.prompt)


def contact_sheet(
    rows: Sequence[Sequence[Image.Image]], columns: Sequence[str], row_labels: Sequence[str] = (), title: str = ""
) -> Image.Image:
    """Images in a grid, under a title and a label for each column."""
    width, height = (max(image.size[axis] for row in rows for image in row) for axis in (0, 1))
    font, line = ImageFont.load_default(TEXT_SIZE), TEXT_SIZE + 4
    left = GAP + max((round(font.getlength(label)) + GAP for label in row_labels), default=0)
    total_width = left + len(columns) * (width + GAP)

    def wrapped(text: str, pixels: int) -> list[str]:
        return [
            part for paragraph in text.splitlines() for part in textwrap.wrap(paragraph, pixels * 2 // (TEXT_SIZE + 1))
        ]

    heading, captions = wrapped(title, total_width - left), [wrapped(label, width) for label in columns]
    captions_top = GAP + line * len(heading) + GAP * bool(heading)
    top = captions_top + line * max(map(len, captions)) + GAP // 2
    sheet = Image.new("RGB", (total_width, top + len(rows) * (height + GAP)), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((left, GAP), "\n".join(heading), fill="#555555", font=font)
    for column, caption in enumerate(captions):
        draw.text((left + column * (width + GAP), captions_top), "\n".join(caption), fill="black", font=font)
    for row, label in enumerate(row_labels):
        draw.text((GAP, top + row * (height + GAP) + height // 2), label, fill="black", font=font, anchor="lm")
    for row, images in enumerate(rows):
        for column, image in enumerate(images):
            sheet.paste(image, (left + column * (width + GAP), top + row * (height + GAP)))
    return sheet


def stacked(sheets: Sequence[Image.Image]) -> Image.Image:
    """One under the other, with their right edges in line."""
    width, top = max(sheet.width for sheet in sheets), 0
    whole = Image.new("RGB", (width, sum(sheet.height for sheet in sheets)), "white")
    for sheet in sheets:
        whole.paste(sheet, (width - sheet.width, top))
        top += sheet.height
    return whole


def check_sheet_path(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"{path} would be a PNG file under another name. Use {path.stem or 'compare'}.png.")
    check_writable(path, overwrite=overwrite)


def write_sheet(sheet: Image.Image, path: Path, record: Mapping[str, Any], *, overwrite: bool) -> None:
    """A PNG with `record` as JSON in a text chunk."""
    check_sheet_path(path, overwrite=overwrite)
    (chunks := PngInfo()).add_text(SHEET_CHUNK, json.dumps(record))
    write_bytes(path, rasters.file_bytes(sheet, "PNG", pnginfo=chunks), overwrite=overwrite)
