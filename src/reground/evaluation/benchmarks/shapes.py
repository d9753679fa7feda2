"""A benchmark for the bundled model. As in COCO, a box's phrase is only a class, and the prompt says the rest."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, percentages, share
from reground.evaluation.benchmarks.boxes import instance_success
from reground.shapes.world import SHAPES, describe, random_picture
from reground.spec.scene import Region, Scene

CASES, FIGURES = 200, (2, 3, 4)


def load(data: Path | None, dropped: bool) -> Benchmark[Counter[str]]:
    """With `dropped`, half of each picture's figures, rounded down, have no box."""
    rng, cases = Random("shapes benchmark"), []
    for index in range(CASES):
        picture = replace(random_picture(rng, FIGURES[index % len(FIGURES)]), black_and_white=rng.random() < 0.15)
        phrases = [figure.shape if picture.black_and_white else figure.phrase for figure in picture.figures]
        boxed = picture.figures[len(picture.figures) // 2 if dropped else 0 :]
        regions = [Region(phrase=figure.shape, box=figure.box) for figure in boxed]
        scene = Scene(prompt=describe(phrases, picture.background, picture.black_and_white), regions=regions)
        ink = "white" if picture.background == "night" else "black"
        labels = [f"{ink} {shape}" for shape in phrases] if picture.black_and_white else phrases
        cases.append(Case(str(index), scene, SHAPES, Counter(labels)))
    return Benchmark(cases, percentages, _score)


def _score(case: Case[Counter[str]], evidence: Evidence) -> Tally:
    """The prompt score is the share of its figures that are anywhere in the image, in the right colour or style."""
    from reground.verification.shapes import detect  # slow to import

    present = case.truth & Counter(detection.label for detection in detect(evidence.image))
    return instance_success(case, evidence) | share("prompt_score", present.total(), case.truth.total())
