import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tiny_judges
import torch
from PIL import Image
from support import FIGURES, levels_apart

from reground import ModelError, Pipeline, Region, Scene
from reground.shapes.world import Figure, Picture, render
from reground.verification.detection import Detection
from reground.verification.loading import load_detector
from reground.verification.report import verify
from reground.verification.shapes import ShapesDetector, detect

LEFT, RIGHT = (0.05, 0.3, 0.45, 0.7), (0.55, 0.3, 0.95, 0.7)
PICTURE = render(Picture((Figure("circle", "red", LEFT), Figure("cross", "blue", RIGHT)), "sand"))


def scene_of(*regions):
    return Scene(prompt="", regions=[Region(phrase=phrase, box=box) for phrase, box in regions])


@pytest.mark.parametrize(
    ("regions", "verdicts", "extras", "passed"),
    [
        ([("a red circle", LEFT), ("Cross", RIGHT)], [True, True], [], True),
        ([("red circle", LEFT)], [True], ["blue cross"], True),
        ([("green circle", LEFT), ("cross", RIGHT)], [False, True], ["red circle"], False),
        ([("circle", RIGHT), ("cross", LEFT)], [False, False], ["red circle", "blue cross"], False),
        ([("circle", (0.05, 0.3, 0.2, 0.7)), ("cross", RIGHT)], [False, True], [], False),
        ([("circle", (0.05, 0.3, 0.4, 0.7)), ("circle", LEFT)], [False, True], ["blue cross"], False),
        ([("circle", LEFT), ("snow", RIGHT)], [True, None], [], None),
        ([("ring", LEFT), ("snow", RIGHT)], [False, None], ["red circle"], False),
    ],
)
def test_each_region_is_found_missing_or_unchecked(regions, verdicts, extras, passed):
    report = verify(PICTURE, scene_of(*regions), ShapesDetector())
    assert [region.found for region in report.regions] == verdicts
    assert ([extra.label for extra in report.extras], report.passed) == (extras, passed)


def test_the_matching_finds_as_many_regions_as_it_can():
    class Fixed(ShapesDetector):
        def __call__(self, image, phrases):
            return [Detection("red ring", (0.2, 0, 0.6, 1), 1), Detection("red ring", (0.08, 0, 0.48, 1), 1)]

    report = verify(PICTURE, scene_of(("ring", (0.2, 0, 0.6, 1)), ("ring", (0.32, 0, 0.72, 1))), Fixed())
    assert [region.found for region in report.regions] == [True, True]


@pytest.fixture(scope="module")
def detr():
    return load_detector("facebook/detr-resnet-50")


def test_detr_finds_the_cup_in_a_photograph(detr):
    cup = (0.28, 0.04, 0.69, 0.75)
    scene = scene_of(("a white mug of espresso", cup), ("dog", (0, 0, 0.3, 0.5)), ("unicorn", (0, 0.7, 0.2, 1)))
    report = verify(Image.fromarray(skimage.data.coffee()), scene, detr)
    assert [region.found for region in report.regions] == [True, False, None]
    assert (report.regions[0].label, report.regions[0].score > 0.9) == ("cup", True)
    assert "spoon" in [extra.label for extra in report.extras]


@pytest.mark.parametrize(
    ("phrase", "labels"),
    [
        ("two Hot Dogs", ["hot dog"]),
        ("a dog bowl", ["bowl"]),
        ("a cat sleeping on a couch", ["cat"]),
        ("a woman holding an umbrella", ["person"]),
        ("a wooden dining table", ["dining table"]),
        ("a car wash", []),
        ("N/A", []),
    ],
)
def test_a_fixed_detector_checks_the_main_noun(detr, phrase, labels):
    assert sorted(detr.labels_for(phrase)) == labels


def test_an_open_detector_reads_boxes_as_transformers_does(tmp_path):
    from transformers import Owlv2ForObjectDetection, Owlv2Processor

    folder, image = tiny_judges.owl(tmp_path), PICTURE.resize((128, 64))
    detector = load_detector(folder)
    best = detector(image, ["A dog", "cat", "cat " * 20])[0]
    processor = Owlv2Processor(detector._processor, detector._tokenizer)
    with torch.no_grad():
        output = Owlv2ForObjectDetection.from_pretrained(folder)(
            **processor(image, [["cat", "dog"]], max_length=16, return_tensors="pt")
        )
    [theirs] = processor.post_process_grounded_object_detection(output, threshold=0, target_sizes=[(64, 128)])
    at = theirs["scores"].argmax()
    assert (best.label, best.score) == (
        ["cat", "dog"][theirs["labels"][at]],
        pytest.approx(float(theirs["scores"][at])),
    )
    assert best.box == pytest.approx((theirs["boxes"][at] / torch.tensor([128, 64] * 2)).clamp(0, 1).tolist(), abs=1e-5)
    assert verify(image, scene_of(("cat " * 20, LEFT)), detector).passed is None


def test_a_detector_that_cannot_be_loaded_is_named(shapes, tmp_path):
    with pytest.raises(ModelError, match=tmp_path.name):
        Pipeline(replace(shapes.model, source=shapes.model.source.replace(detector=str(tmp_path))))(
            FIGURES, verify=True
        )


class Fussy(ShapesDetector):
    """Overlooks the blue square in the first few images."""

    def __init__(self, rejections):
        self.rejections, self.images = rejections, []

    def __call__(self, image, phrases):
        self.images.append(image)
        return [found for found in detect(image) if found.label != "blue square" or len(self.images) > self.rejections]


def with_detector(pipeline, detector):
    pipeline = Pipeline(pipeline.model)
    vars(pipeline)["detector"] = detector
    return pipeline


def test_a_retry_keeps_what_was_found_and_draws_the_rest_again(shapes):
    detector = Fussy(rejections=2)
    result = with_detector(shapes, detector)(FIGURES, seed=5, attempts=6)
    assert (result.verification.passed, result.verification.attempts, result.seed) == (True, 3, 5)
    first, _, last = (np.asarray(image, dtype=float) for image in detector.images)
    assert result.image is detector.images[-1]
    fresh = np.asarray(shapes(FIGURES, seed=6).image, dtype=float)
    circle, square = np.s_[14:62, 8:56], np.s_[60:120, 66:126]
    assert np.abs(last - first)[circle].mean() < 0.5 * np.abs(fresh - first)[circle].mean()
    assert np.abs(last - first)[square].max() > 30


def test_the_best_attempt_is_returned_when_none_passes(shapes):
    detector = Fussy(rejections=99)
    report = with_detector(shapes, detector)(FIGURES, seed=5, attempts=3).verification
    assert (report.passed, report.attempts, len(detector.images)) == (False, 3, 3)
    assert report.merit == max(verify(image, FIGURES, Fussy(99)).merit for image in detector.images)


def test_only_the_failed_images_of_a_batch_are_drawn_again(shapes):
    easy = FIGURES.replace(prompt="a red circle on snow", regions=FIGURES.regions[:1])
    results = list(with_detector(shapes, Fussy(rejections=2)).stream([easy, FIGURES], seed=0, attempts=4))
    assert [result.verification.attempts for result in results] == [1, 2]
    assert levels_apart(results[0].image, shapes(easy, seed=0).image) <= 1


def test_the_command_reports_each_region_and_exits_with_3_for_a_miss(reground):
    Path("scene.json").write_text(FIGURES.model_dump_json())
    command = ("generate", "--scene", "scene.json", "--model", "shapes", "--seed", 0, "--force")
    status, output, _ = reground(*command, "--verify")
    assert (status, output.count("  found ")) == (0, 2)
    status, output, _ = reground(*command, "--gamma", 0, "--attempts", 2, "--json")
    report = json.loads(output)["verification"]
    assert (status, report["passed"], report["attempts"]) == (3, False, 2)
    reground("generate", "--scene", "out.png", "-o", "again.png")
    assert Path("again.png").read_bytes() == Path("out.png").read_bytes()
