"""One self-contained HTML page about an evaluation."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from reground.evaluation.benchmark import Case
from reground.evaluation.chart import trade_off_chart
from reground.formats.drawing import draw_regions
from reground.formats.files import atomic_write

SAMPLES, SAMPLE_SIDE = 6, 256


def write_report(folder: Path, results: Mapping[str, Any], cases: Sequence[Case]) -> None:
    variants = results["variants"]
    samples = [
        {
            "prompt": case.scene.prompt,
            "pictures": [_picture(folder / row["folder"] / f"{index:06}.png", case) for row in variants],
        }
        for index, case in enumerate(cases[:SAMPLES])
    ]
    templates = Environment(
        loader=PackageLoader("reground.evaluation", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html").render(**results, samples=samples, chart=trade_off_chart(variants))
    with atomic_write(folder / "report.html", overwrite=True) as file:
        file.write(page.encode())


def _picture(path: Path, case: Case) -> str | None:
    """A data URI, or None for an image that was flagged."""
    if not path.exists():
        return None
    with Image.open(path) as image:
        picture = draw_regions(image.convert("RGB"), case.scene)
    picture.thumbnail((SAMPLE_SIDE, SAMPLE_SIDE))
    picture.save(file := io.BytesIO(), "WEBP", quality=80)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
