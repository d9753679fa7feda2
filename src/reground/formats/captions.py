"""The layouts in the captions of Ideogram 4 and FLUX.3. Their boxes are [y0, x0, y1, x1], from 0 to 1000."""

import re
from typing import Any

from reground.errors import InputError, blaming
from reground.formats.files import parse_any_json
from reground.spec.prompts import escape
from reground.spec.scene import SCENE_VERSION
from reground.spec.values import quoted

GRID = 1000
IDEOGRAM_KEY = "compositional_deconstruction"

_FLUX_TABLE = re.compile(r'\[\s*+\{\s*+"(?:id|bbox|desc)"')


def is_flux_caption(text: str) -> bool:
    """Words, and then a table. JSON that has such a table inside is something else."""
    table = _FLUX_TABLE.search(text)
    caption = text[: table.start()].strip() if table else ""
    return bool(caption) and not re.search(r'\{\s*+"', caption)


def from_flux(text: str) -> dict[str, Any]:
    """A caption that cites each row's id, as in "a fox <fox_1>", and then a JSON list of the rows."""
    start = next(_FLUX_TABLE.finditer(text)).start()
    with blaming("The table after the caption"):
        rows = _rows(parse_any_json(text[start:]))
    if any("tgt_bbox" in row or "src_bbox" in row for row in rows):
        raise InputError('The caption describes an edit, with "src_bbox" and "tgt_bbox". Give each row a "bbox".')
    ids = {str(row.get("id")) for row in rows}
    caption = re.sub(r" ?<([^<>]{1,100})>", lambda cited: "" if cited[1] in ids else cited[0], text[:start])
    nouns = [re.sub(r"_\d+$", "", str(row.get("id", ""))).replace("_", " ") for row in rows]
    return _scene(
        [caption], [(row.get("desc") or noun, row.get("bbox")) for row, noun in zip(rows, nouns, strict=True)]
    )


def from_ideogram(caption: dict[str, Any]) -> dict[str, Any]:
    """The description, background and style make the prompt. Colour palettes are left out."""
    if not isinstance(layout := caption[IDEOGRAM_KEY], dict):
        raise InputError(f'{IDEOGRAM_KEY} is {quoted(layout)}. Write {{"background": "...", "elements": [...]}}.')
    style = caption.get("style_description")
    sentences = [caption.get("high_level_description"), layout.get("background")]
    sentences += style.values() if isinstance(style, dict) else [style]
    elements = [
        (f'the text "{row["text"]}", {row.get("desc") or ""}' if row.get("text") else row.get("desc"), row.get("bbox"))
        for row in _rows(layout.get("elements", []))
    ]
    return _scene(sentences, elements)


def _rows(rows: Any) -> list[dict[str, Any]]:
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f'The elements are {quoted(rows)}. Write [{{"bbox": [y0, x0, y1, x1], "desc": "..."}}].')
    return rows


def _scene(sentences: list[Any], elements: list[tuple[Any, Any]]) -> dict[str, Any]:
    """An element without a box joins the prompt. Brackets in a caption are text."""
    sentences = [
        text.strip() for text in (*sentences, *(text for text, box in elements if not box)) if isinstance(text, str)
    ]
    sentences = [text if text[-1] in ".!?" else f"{text}." for text in sentences[:-1] if text] + sentences[-1:]
    regions = [
        {"phrase": escape(text.rstrip("., ")) if isinstance(text, str) else text, "box": _box(box)}
        for text, box in elements
        if box
    ]
    return {"version": SCENE_VERSION, "prompt": escape(" ".join(sentences)), "regions": regions}


def _box(bbox: Any) -> list[float]:
    match bbox:
        case [int() | float() as y0, int() | float() as x0, int() | float() as y1, int() | float() as x1]:
            if 0 <= y0 < y1 <= GRID and 0 <= x0 < x1 <= GRID and max(bbox) > 1:
                return [corner / GRID for corner in (x0, y0, x1, y1)]
    raise InputError(f"A bbox is {quoted(bbox)}. Give top, left, bottom and right as numbers from 0 to {GRID}.")
