"""The geometry of the trade-off chart: following the prompt against following the layout, over gamma."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

TEXT_SCORES = ("clip_score", "prompt_score", "tifa")
LAYOUT_SCORES = ("instance_success", "mask_iou", "f1", "accuracy")
LEFT, RIGHT, TOP, BOTTOM = 60, 700, 20, 370
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9")


def trade_off_chart(variants: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """A line for each wiring and set of methods, or None if the variants lack one of the two kinds of score."""
    names = [
        next((name for name in kind if name in variants[0]["scores"]), None) for kind in (LAYOUT_SCORES, TEXT_SCORES)
    ]
    if None in names:
        return None
    layout, text = ([row["scores"][name] for row in variants] for name in names)
    x, y = (
        _Axis([score["value"] for score in layout], LEFT, RIGHT),
        _Axis([end for score in text for end in score["interval"]], BOTTOM, TOP),
    )
    lines: dict[str, list[dict[str, Any]]] = {}
    for row, across, up in sorted(zip(variants, layout, text, strict=True), key=lambda at: at[0]["settings"]["gamma"]):
        gamma = row["settings"]["gamma"]
        point = {"x": x(across["value"]), "y": y(up["value"]), "range": list(map(y, up["interval"])), "gamma": gamma}
        lines.setdefault(row["label"].replace(f", gamma {gamma:g}", ""), []).append(point)
    return {
        "lines": [
            {"label": label, "points": points, "colour": COLOURS[at % len(COLOURS)]}
            for at, (label, points) in enumerate(lines.items())
        ],
        "x": {"name": names[0], "ticks": x.ticks},
        "y": {"name": names[1], "ticks": y.ticks},
        "frame": {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM},
    }


class _Axis:
    """From values to pixels, between round numbers."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        span = max(values) - min(values) or 1.0
        power = 10 ** math.floor(math.log10(span / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6)
        first, last = math.floor(min(values) / step), math.floor(max(values) / step - 1e-9) + 1
        self._low, self._high, self._start, self._end = first * step, max(last, first + 1) * step, start, end
        self.ticks = [{"label": f"{at * step:g}", "at": self(at * step)} for at in range(first, last + 1)]

    def __call__(self, value: float) -> float:
        return round(self._start + (value - self._low) / (self._high - self._low) * (self._end - self._start), 1)
