"""Scoring one generated image."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image

from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, share
from reground.evaluation.options import JUDGES
from reground.spec.prompts import plain
from reground.verification.checking import check_classes
from reground.verification.detection import Detection, Detector
from reground.verification.segmentation import load_segmenter


@dataclass
class ScoredImage:
    """What is stored of one image: enough to compute every score without it."""

    tally: Tally
    detections: list[Detection] = field(default_factory=list)  # down to a low score, for average precision
    pick: float | None = None  # PickScore's logit
    features: list[float] | None = None  # for FID
    flagged: bool = False
    seconds: float = 0.0
    peak_bytes: int = 0


class Scorer:
    """Every model is loaded, and every class checked, before the first image is made."""

    def __init__(
        self,
        benchmark: Benchmark,
        detector: Detector | None,
        metrics: Collection[str],
        judges: Mapping[str, str],
        device: torch.device,
    ) -> None:
        self._benchmark, self._detector, names = benchmark, detector, JUDGES | dict(judges)
        self._labels: dict[str, frozenset[str]] = {}
        if detector:
            classes = list(dict.fromkeys(name for case in benchmark.cases for name in case.classes))
            check_classes(detector, classes)
            self._labels = {name: detector.labels_for(name) for name in classes}
        self.judges = {role: _load_judge(role, names, device) for role in (*metrics, *benchmark.needs)}
        self.names = {role: names[role] for role in self.judges} | ({"detector": detector.name} if detector else {})

    def __call__(self, case: Case, image: Image.Image) -> ScoredImage:
        detections, confident = [], []
        if self._detector:
            found = self._detector(image, case.classes)
            detections = [
                Detection(name, d.box, d.score) for d in found for name in case.classes if d.label in self._labels[name]
            ]
            detections.sort(key=lambda detection: -detection.score)
            confident = [detection for detection in detections if detection.score >= self._detector.threshold]
        scored = ScoredImage(
            self._benchmark.score_image(case, Evidence(image, confident, self.judges)), detections[:100]
        )
        if "clip" in self.judges:
            scored.tally |= share("clip_score", self.judges["clip"](image, plain(case.scene.prompt))[0])
        if "pickscore" in self.judges:
            scored.pick = self.judges["pickscore"](image, plain(case.scene.prompt))[1]
        if "fid" in self.judges:
            scored.features = self.judges["fid"](image)
        return scored


def _load_judge(role: str, names: Mapping[str, str], device: torch.device) -> Any:
    if role == "masks":
        segmenter = load_segmenter(names[role], device)
        return getattr(segmenter, "predict", segmenter)  # SAM's masks as they are, not cut to their boxes
    from reground.evaluation import judges  # slow to import

    if role == "answers":
        return judges.Answerer(names[role], names["choices"], device)
    return (judges.Inception if role == "fid" else judges.Similarity)(names[role], device)
