"""DenseDiffusion's test masks (Kim et al., 2023), scored by mask IoU against the requested segments."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, find_file, percentages, reading, share
from reground.formats.files import read_json
from reground.formats.segments import read_segments
from reground.spec import rasters
from reground.spec.scene import Scene

SIDE = 64  # at which masks are compared


def load(data: Path | None) -> Benchmark:
    path, cases, notes = find_file(data, "testset.json"), [], []
    with reading(path):
        for key, record in read_json(path).items():
            picture = rasters.read_picture(path.parent / "testset_layout" / f"{key}.png")
            try:
                regions = read_segments(picture, record["segment_descriptions"])
            except InputError as error:  # the published set has such a mask
                notes.append(f"Mask {key} is left out. {str(error).split('. ')[0]}.")
            else:
                scene = Scene(prompt=record["textual_condition"], regions=regions)
                cases.append(Case(key, scene, tuple(dict.fromkeys(region.phrase for region in regions)), None))
    return Benchmark(cases, percentages, _score, needs=("masks",), notes=notes)


def _score(case: Case, evidence: Evidence) -> Tally:
    """Each segment takes the first unused detection of its phrase, or scores 0."""
    masks = evidence.masks([detection.box for detection in evidence.detections])
    unused, overlaps = list(zip(evidence.detections, masks, strict=True)), []
    for region, (name, _) in zip(case.scene.regions, case.objects, strict=True):
        at = next((at for at, (detection, _) in enumerate(unused) if detection.label == name), None)
        if at is not None and region.mask:
            wanted, found = _reduced(rasters.decode(region.mask)), _reduced(Image.fromarray(unused.pop(at)[1]))
            overlaps.append((wanted & found).sum() / max(1, int((wanted | found).sum())))
    return share("mask_iou", sum(overlaps) / len(case.scene.regions))


def _reduced(mask: Image.Image) -> NDArray[np.bool_]:
    return np.asarray(mask.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX)) > 127
