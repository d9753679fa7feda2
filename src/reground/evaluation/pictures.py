"""Finding each case's picture in a folder that another program filled."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from reground.errors import InputError
from reground.evaluation.benchmark import Case
from reground.formats.images import read_record
from reground.spec import rasters
from reground.spec.values import quoted


def pictures_in(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.]*") if path.suffix.lower() in rasters.SUFFIXES)
    return sorted(path.absolute() for path in files)


def match_pictures(folder: Path, cases: Sequence[Case], seeds: int) -> list[Path]:
    """A picture for each case, and then for each case again if there are more seeds."""
    if not (pictures := pictures_in(folder)):
        raise InputError(f"{folder} has no pictures. Name the folder that holds them.", "images")
    by_name = defaultdict(list)
    for path in pictures:
        for name in {_plain(path.stem), *map(_plain, re.findall(r"\d+", path.stem)[-1:])}:
            by_name[name].append(path)
    by_id = [by_name[_plain(case.id)] for case in cases]
    in_order = [[by_name[str(first + at)] for at in range(len(pictures))] for first in (0, 1)]
    for each in (seeds, 1):
        if all(len(found) == each for found in by_id):
            return _checked([path for seed in zip(*by_id, strict=True) for path in seed], cases)
        if len(pictures) == len(cases) * each and (numbered := next(filter(all, in_order), None)):
            return _checked([found[0] for found in numbered], cases)
    case, count = next((case, len(found)) for case, found in zip(cases, by_id, strict=True) if len(found) != seeds)
    raise InputError(
        f"{folder} has {count} pictures for case {case.id}, {quoted(case.scene.prompt)}, and not {seeds}. End each "
        f"picture's name with its case's id, or number exactly {len(cases) * seeds} pictures in order from 0 or 1.",
        "images",
    )


def _plain(name: str) -> str:
    return name.lstrip("0") or "0"


def _checked(pictures: list[Path], cases: Sequence[Case]) -> list[Path]:
    """Our own images say what they were made for, so a folder of other cases cannot be scored by mistake."""
    for path, case in zip(pictures, cycle(cases)):
        scene = case.scene
        with suppress(InputError):
            scene = read_record(path).scene
        if scene.prompt != case.scene.prompt or (scene.regions and scene.boxes != case.scene.boxes):
            raise InputError(
                f"{path} was made for another scene than case {case.id}, {quoted(case.scene.prompt)}. "
                "Use the cases and the limit that the folder was made with.",
                "images",
            )
    return pictures
