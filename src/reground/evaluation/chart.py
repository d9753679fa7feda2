"""The geometry of an evaluation's chart."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from reground.evaluation.tables import Rows

TEXT_SCORES = ("clip_score", "prompt_score", "tifa")
LAYOUT_SCORES = ("instance_success", "mask_iou", "f1", "accuracy")
LEFT, RIGHT, TOP, BOTTOM, LINE = 60, 685, 20, 370, 18
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9")


def chart_of(rows: Rows) -> dict[str, Any]:
    """Following the prompt against following the layout, or one score if the rows lack one of those kinds."""
    names = list(rows[0]["scores"])
    layout, text = (next((name for name in kind if name in names), "") for kind in (LAYOUT_SCORES, TEXT_SCORES))
    chart = _trade_off(rows, layout, text) if layout and text else _intervals(rows, layout or text or names[0])
    return chart | {"left": LEFT, "right": RIGHT, "top": TOP}


def _trade_off(rows: Rows, layout: str, text: str) -> dict[str, Any]:
    """Rows that differ only in gamma make a line, whose points show their gamma. Others show their row's number."""
    x = _Axis(layout, [end for row in rows for end in _ends(row["scores"][layout])], LEFT, RIGHT)
    y = _Axis(text, [end for row in rows for end in _ends(row["scores"][text])], BOTTOM, TOP)
    series: dict[str, list[tuple[float, int]]] = {}
    for at, row in enumerate(rows):
        gamma = row["settings"]["gamma"] if row["settings"] else 0
        series.setdefault(row["label"].replace(f", gamma {gamma:g}", ""), []).append((gamma, at))
    lines = []
    for number, (label, members) in enumerate(series.items()):
        points = [
            {
                "x": x.mark(rows[at], layout),
                "y": y.mark(rows[at], text),
                "text": f"{gamma:g}" if members[1:] else f"#{at + 1}",
            }
            for gamma, at in sorted(members)
        ]
        label = f"{label}, by gamma" if members[1:] else f"{points[0]['text']} {rows[members[0][1]]['label']}"
        lines.append({"label": _short(label), "points": points, "colour": COLOURS[number % len(COLOURS)]})
    return {"lines": lines, "x": x, "y": y, "bottom": BOTTOM, "height": BOTTOM + 55 + LINE * len(lines)}


def _intervals(rows: Rows, name: str) -> dict[str, Any]:
    x = _Axis(name, [end for row in rows for end in _ends(row["scores"][name])], LEFT, RIGHT)
    bars = [
        {"label": _short(row["label"]), "x": x.mark(row, name), "y": TOP + 2 * LINE * (at + 1) - 8}
        for at, row in enumerate(rows)
    ]
    bottom = TOP + 2 * LINE * len(rows) + 8
    return {"bars": bars, "colour": COLOURS[0], "x": x, "y": None, "bottom": bottom, "height": bottom + 45}


def _ends(score: Mapping[str, Any]) -> list[float]:
    return [score["value"], *(score.get("interval") or [score["value"]] * 2)]


def _short(label: str) -> str:
    return "".join(textwrap.wrap("".join(filter(str.isprintable, label)), 100, max_lines=1, placeholder="..."))


class _Axis:
    """From values to pixels, between round numbers."""

    def __init__(self, name: str, values: Sequence[float], start: float, end: float) -> None:
        span = round(max(values) - min(values), 6) or 1.0
        power = 10 ** math.floor(math.log10(span / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
        last = math.ceil(max(values) / step - 1e-6)
        first = min(math.floor(min(values) / step + 1e-6), max(0, last - 1))
        last = max(last, first + 1)
        self._low, self._high, self._start, self._end = first * step, last * step, start, end
        self.name = name.replace("_", " ")
        self.ticks = [{"label": f"{at * step:g}", "at": self._pixel(at * step)} for at in range(first, last + 1)]

    def mark(self, row: Mapping[str, Any], name: str) -> dict[str, float]:
        return dict(zip(("at", "low", "high"), map(self._pixel, _ends(row["scores"][name])), strict=True))

    def _pixel(self, value: float) -> float:
        return round(self._start + (value - self._low) / (self._high - self._low) * (self._end - self._start), 1)
