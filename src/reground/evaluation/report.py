"""The files that an evaluation ends with: its results for programs, papers and people."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from reground.evaluation.average_precision import coco_truth
from reground.evaluation.benchmark import Benchmark, Case
from reground.evaluation.chart import chart_of
from reground.evaluation.tables import latex_table, score_groups, spreadsheet_rows
from reground.formats.drawing import draw_regions
from reground.formats.files import write_bytes, write_json
from reground.formats.images import write_image
from reground.formats.tables import table_bytes
from reground.spec.rasters import file_bytes, upright_size

SAMPLES, SAMPLE_SIDE = 6, 256


def write_results(folder: Path, results: Mapping[str, Any], benchmark: Benchmark) -> None:
    rows = results["variants"]
    templates = Environment(
        loader=PackageLoader("reground.evaluation", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    chart = templates.get_template("chart.svg").render(chart_of(rows))
    samples = [
        {"prompt": case.scene.prompt, "pictures": [_sample(folder / row["folder"], index, case) for row in rows]}
        for index, case in enumerate(benchmark.cases[:SAMPLES])
    ]
    page = templates.get_template("report.html").render(
        **results, groups=score_groups(rows), samples=samples, chart=chart
    )
    write_json(folder / "results.json", results)
    write_bytes(folder / "results.csv", table_bytes(spreadsheet_rows(rows)), overwrite=True)
    for name, text in {"results.tex": latex_table(rows), "chart.svg": chart, "report.html": page}.items():
        write_bytes(folder / name, text.encode(), overwrite=True)
    if benchmark.has_layouts:
        _write_truth(folder, [row for row in rows if row["settings"]], benchmark.cases)


def save_sample(folder: Path, index: int, image: Image.Image) -> None:
    """A small copy of another program's picture, so that the report outlives the folder that it came from."""
    if index < SAMPLES:
        (small := image.copy()).thumbnail((SAMPLE_SIDE, SAMPLE_SIDE))
        write_image(small, folder / "samples" / f"{index:06}.png", overwrite=True)


def _sample(folder: Path, index: int, case: Case) -> str | None:
    """A data URI, or None for an image that was flagged, deleted or damaged."""
    try:
        with Image.open(next(folder.glob(f"**/{index:06}.png"))) as image:
            picture = draw_regions(image.convert("RGB"), case.scene)
    except (StopIteration, OSError):
        return None
    picture.thumbnail((SAMPLE_SIDE, SAMPLE_SIDE))
    return "data:image/webp;base64," + base64.b64encode(file_bytes(picture, "WEBP", quality=80)).decode()


def _write_truth(folder: Path, rows: Sequence[Mapping[str, Any]], cases: Sequence[Case]) -> None:
    """The requested boxes in the first variant's pixels. One with other sizes or seeds has its own file."""
    first = None
    for row in rows:
        paths = [folder / row["folder"] / f"{index:06}.png" for index in range(len(cases) * row["seeds"])]
        usual = (row["settings"]["width"] or 1, row["settings"]["height"] or 1)
        sizes = [upright_size(path) if path.exists() else usual for path in paths]
        if sizes != first:
            write_json(
                (folder / row["folder"] if first else folder) / "truth.json", coco_truth([*cases] * row["seeds"], sizes)
            )
        first = first or sizes
