"""Generating and scoring, with reports."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_judges
import torch
from PIL import Image
from support import DATA, PETS
from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

from reground import InputError, Pipeline, Settings
from reground.evaluation import judges
from reground.evaluation.benchmark import Benchmark, Case, percentages, share
from reground.evaluation.benchmarks import load_benchmark
from reground.evaluation.benchmarks.boxes import instance_success
from reground.evaluation.images import evaluate_images
from reground.evaluation.rows import Row
from reground.evaluation.scoring import ScoredImage, Scorer
from reground.evaluation.summary import summarize_variants

CPU = torch.device("cpu")
SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
SHAPES = ("evaluate", "images", "shapes-drop", "--limit", 6, "-o", "run", "--json")


def values(results):
    return [{name: score["value"] for name, score in row["scores"].items()} for row in results["variants"]]


def test_grounding_wins_on_shapes_and_the_report_stands_alone(reground):
    results = json.loads(reground(*SHAPES, "--gammas", 0, 1, "--wiring", "sequential", "--methods", "none")[1])
    plain, grounded = values(results)
    assert plain["instance_success"] < 30 < 70 < min(grounded["instance_success"], grounded["ap50"])
    assert results["variants"][1]["scores"]["instance_success"]["difference_interval"][0] > 0
    assert results == json.loads(Path("run/results.json").read_text())
    assert len(json.loads(Path("run/truth.json").read_text())["images"]) == 6
    page = Path("run/report.html").read_text()
    assert (page.count("<circle"), page.count('src="data:image/'), re.findall(r'(?:src|href)="(?!data:)', page)) == (
        2,
        12,
        [],
    )


@pytest.mark.parametrize(
    ("runs", "field", "expected"),
    [
        (["--wirings parallel --gammas 1", "--wirings parallel --gammas 0.5"], "gamma", [1, 0.5]),
        (["--wirings parallel --gammas 1 --cfg 2", "--wirings parallel --gammas 1 --cfg 3"], "cfg", [2, 3]),
        (["--preset gligen"], "gamma", [0.3]),
    ],
    ids=["another variant", "another setting", "a preset"],
)
def test_the_report_has_a_row_for_each_variant_that_was_asked_for(reground, runs, field, expected):
    for flags in runs:
        reground("evaluate", "images", "shapes", "--limit", 1, "--steps", 1, "-o", "run", *flags.split())
    rows = json.loads(Path("run/results.json").read_text())["variants"]
    assert [row["settings"][field] for row in rows] == expected
    assert all(f"{field} {value}" in row["label"] for row, value in zip(rows, expected, strict=True))


def test_an_interrupted_run_resumes_and_another_is_refused(reground, monkeypatch):
    command, score, scored = (*SHAPES, "--gammas", 0.5, 1, "--steps", 3), Scorer.__call__, []

    def interrupted(self, case, image):
        scored.append(case.id)
        if len(scored) == 9:
            raise KeyboardInterrupt
        return score(self, case, image)

    monkeypatch.setattr(Scorer, "__call__", interrupted)
    assert reground(*command)[0] == 130
    resumed = json.loads(reground(*command)[1])
    assert len(scored) == 9 + 6
    assert values(resumed) == values(json.loads(reground(*command, "-o", "unbroken")[1]))

    status, _, errors = reground(*command, "--limit", 5)
    assert (status, "other cases" in errors) == (2, True)
    next(Path("run").glob("*/000003.png")).unlink()
    assert (reground(*command)[0], len(list(Path("run").glob("*/000003.png")))) == (0, 2)
    assert json.loads(reground(*command, "-o", "shared", "--shard", "0/2")[1]) == {"finished": False}
    assert values(json.loads(reground(*command, "-o", "shared", "--shard", "1/2")[1])) == values(resumed)
    assert "did not make" in reground(*command, "-o", ".")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("images", "coco"), "coco2014, coco2017"),
        (("images", "coco2017"), "--data"),
        (("images", "tifa", "--data", DATA / "benchmarks"), "(--layouts)"),
        (("images", "shapes", "--judge", "yolo=x"), "The roles are"),
        (("images", "shapes", "--metrics", "fid"), "--reference"),
        (
            (
                "images",
                "nsr1k-spatial",
                "--data",
                DATA / "benchmarks",
                "--model",
                DATA / "gligen-2023",
                "--detector",
                "shapes",
            ),
            "cannot know",
        ),
        (("images", "nsr1k-gpt-spatial", "--data", DATA / "benchmarks"), "reground evaluate captions"),
    ],
)
def test_a_run_that_cannot_be_scored_is_refused_before_it_starts(reground, arguments, message):
    status, _, errors = reground("evaluate", *arguments)
    assert (status, message in errors, list(Path().iterdir())) == (2, True, []), errors


def test_differences_are_paired():
    """A steady gain of a point is clear, although the cases differ by far more."""
    scores = np.linspace(0, 0.9, 30)
    benchmark = Benchmark([Case("", PETS, (), None)] * 30, percentages, None, has_layouts=False)
    scored = {
        name: [ScoredImage(share("score", value + gain), pick=100 * gain) for value in scores]
        for name, gain in (("a", 0), ("b", 0.01))
    }
    _, better = (
        row["scores"] for row in summarize_variants(benchmark, [Row({}, images) for images in scored.values()])
    )
    assert better["score"]["difference_interval"] == pytest.approx([1, 1])
    assert np.diff(better["score"]["interval"]) == pytest.approx(2 * 1.96 * 100 * scores.std() / 30**0.5, rel=0.15)
    assert (better["pick_wins"]["value"], better["pick_preference"]["value"]) == pytest.approx(
        (100, 100 / (1 + np.exp(-1)))
    )


def test_every_metric_runs_on_a_model_of_its_class_and_prompts_stay_text(gligen, tmp_path):
    pipeline = Pipeline(
        replace(gligen.model, source=gligen.model.source.replace(detector=tiny_judges.owl(tmp_path / "owl")))
    )
    names = dict.fromkeys(["clip", "pickscore"], tiny_judges.clip(tmp_path / "clip"))
    names |= {"fid": tiny_judges.inception(tmp_path / "inception.pt")}
    cases = [
        Case(str(at), PETS.replace(prompt=prompt), ("cat", "dog"), None)
        for at, prompt in enumerate(["<script>x</script>", "{{ 7*7 }}"])
    ]
    results = evaluate_images(
        pipeline,
        Benchmark(cases, percentages, instance_success),
        [("<b>", Settings(steps=1)), ("other", Settings(steps=2))],
        tmp_path / "run",
        metrics=list(names),
        judges=names,
        reference=DATA,
    )
    first, second = values(results)
    assert first["pick_wins"] == 50
    assert all(first[name] != second[name] for name in ("clip_score", "pick_preference", "fid"))
    page = (tmp_path / "run/report.html").read_text()
    assert ("<script" in page, "&lt;script&gt;x" in page, "{{ 7*7 }}" in page, "&lt;b&gt;" in page) == (
        False,
        True,
        True,
        True,
    )


def test_clip_score_is_the_cosine_of_the_two_embeddings(tmp_path):
    judge, image = judges.Similarity(tiny_judges.clip(tmp_path), CPU), Image.open(DATA / "expected-0.png")
    model = judge._model
    seen = model.get_image_features(**judge._processor(image, return_tensors="pt")).pooler_output
    read = model.get_text_features(**judge._tokenizer("a cat", return_tensors="pt")).pooler_output
    cosine = float(torch.cosine_similarity(seen, read))
    assert judge(image, "a cat") == pytest.approx((cosine, float(model.logit_scale.exp()) * cosine), abs=1e-5)
    assert judge(image, "cat " * 100) == judge(image, "cat " * 75)


@pytest.mark.parametrize("images", [5, 50])
def test_the_frechet_distance_is_torch_fidelitys(images):
    a, b = np.random.default_rng(0).normal(size=(2, images, 8)) * [[[1]], [[3]]]
    statistics = [fid_features_to_statistics(torch.from_numpy(features)) for features in (a, b)]
    expected = fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]
    assert judges.frechet_distance(a.tolist(), b.tolist()) == pytest.approx(expected)


def test_tifa_runs_and_takes_the_closest_choice(tmp_path):
    benchmark = load_benchmark("tifa", DATA / "benchmarks")
    scorer = Scorer(benchmark, None, [], {"answers": tiny_judges.blip(tmp_path), "choices": SENTENCES}, CPU)
    assert scorer.judges["answers"].closest("puppy", ["car", "dog", "a green field"]) == "dog"
    tally = scorer(benchmark.cases[0], Image.open(DATA / "expected-0.png")).tally
    assert sum(count for name, count in tally.items() if " " in name and name.endswith("/of")) == len(
        benchmark.cases[0].truth
    )


def test_a_class_that_the_detector_cannot_know_is_never_scored_as_zero(shapes):
    with pytest.raises(InputError, match='cannot know the class "cat"'):
        Scorer(Benchmark([Case("0", PETS, ("circle", "cat"), None)], percentages, None), shapes.detector, [], {}, CPU)
