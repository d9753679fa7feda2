"""An evaluation's rows as a spreadsheet's cells, and as a LaTeX table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from reground.formats.tables import Cell

Rows = Sequence[Mapping[str, Any]]

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def score_groups(rows: Rows) -> dict[str, list[str]]:
    """The names of the scores: the overall ones under "", and "SCORE GROUP", which is of one group, under SCORE."""
    groups: dict[str, list[str]] = {"": []}
    for name in dict.fromkeys(name for row in rows for name in row["scores"]):
        groups.setdefault(name.partition(" ")[0] if " " in name else "", []).append(name)
    for names in groups.values():
        names.sort(key=lambda name: re.findall(r" (\d+) ", name))  # "2 instances" before "3 instances"
    return groups


def spreadsheet_rows(rows: Rows) -> list[dict[str, Cell]]:
    """Each score with the ends of its interval and of its difference's, then the cost, then every setting."""
    table = []
    for row in rows:
        cells: dict[str, Cell] = {"label": row["label"]}
        for name in (name for names in score_groups(rows).values() for name in names if name in row["scores"]):
            score, column = row["scores"][name], name.replace(" ", "_")
            cells[column] = round(score["value"], 4)
            for key, prefix in (("interval", column), ("difference_interval", f"{column}_difference")):
                if score.get(key):
                    cells[f"{prefix}_low"], cells[f"{prefix}_high"] = (round(end, 4) for end in score[key])
        cells |= {key: row[key] for key in ("seeds", "seconds", "peak_bytes", "flagged", "folder")}
        for key, value in (row["settings"] or {}).items():
            cells[key] = " + ".join(value) if isinstance(value, list) else value
        table.append(cells)
    return table


def latex_table(rows: Rows) -> str:
    """The overall scores, each with its 95% interval."""
    names = score_groups(rows)[""]
    body = [
        [f"{{{_escaped(row['label'])}}}", *(_latex_score(row["scores"].get(name)) for name in names)] for row in rows
    ]
    header, *lines = (" & ".join(cells) + r" \\" for cells in (["Variant", *map(_heading, names)], *body))
    start = [
        r"% Needs \usepackage{booktabs}. Each run writes this file again.",
        rf"\begin{{tabular}}{{l{'r' * len(names)}}}",
    ]
    return "\n".join([*start, r"\toprule", header, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}", ""])


def _heading(name: str) -> str:
    words = [
        word.upper() if word in ("ap", "ap50", "ap75", "clip", "fid", "tifa") else word for word in name.split("_")
    ]
    text = " ".join(words).replace("iou", "IoU")
    return text[0].upper() + text[1:]


def _latex_score(score: Mapping[str, Any] | None) -> str:
    if not score:
        return "--"
    interval = r" {{\scriptsize [{:.1f}, {:.1f}]}}".format(*score["interval"]) if score.get("interval") else ""
    return f"{score['value']:.1f}{interval}"


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
