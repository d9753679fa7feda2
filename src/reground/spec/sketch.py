"""A layout as an SVG, for notebooks."""

from collections.abc import Iterable
from html import escape

from reground.spec.boxes import Box, in_pixels

WIDTH = 320


def sketch(caption: str, labelled: Iterable[tuple[str, Box]], aspect: float) -> str:
    height, parts = WIDTH / aspect, []
    for label, box in labelled:
        x0, y0, x1, y1 = in_pixels(box, (WIDTH, height))
        parts.append(
            f'<rect x="{x0}" y="{y0}" width="{x1 - x0}" height="{y1 - y0}" fill="#3f5be022" stroke="#3f5be0"/>'
            f'<text x="{x0 + 3}" y="{y0 + 13}">{escape(label)}</text>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height + 20}" font-size="12" '
        f'font-family="sans-serif"><rect width="100%" height="100%" fill="#f3f4f7"/>{"".join(parts)}'
        f'<text x="3" y="{height + 14}">{escape(caption)}</text></svg>'
    )
