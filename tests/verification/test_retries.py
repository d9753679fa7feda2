import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import FIGURES, levels_apart

from reground import ModelError, Pipeline, Settings
from reground.verification.checking import check_image
from reground.verification.detection import Detection
from reground.verification.shapes import ShapesDetector, detect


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
    return replace(pipeline, custom_detector=detector)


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
    assert report.merit == max(check_image(image, FIGURES, Fussy(99)).merit for image in detector.images)


def test_only_the_failed_images_of_a_batch_are_drawn_again(shapes):
    easy = FIGURES.replace(prompt="a red circle on snow", regions=FIGURES.regions[:1])
    results = list(with_detector(shapes, Fussy(rejections=2)).stream([easy, FIGURES], seed=0, attempts=4))
    assert [result.verification.attempts for result in results] == [1, 2]
    assert levels_apart(results[0].image, shapes(easy, seed=0).image) <= 1


def test_the_failed_images_of_several_batches_share_one(shapes):
    easy, sizes = FIGURES.replace(prompt="a red circle on snow", regions=FIGURES.regions[:1]), []
    pipeline = with_detector(shapes, Fussy(rejections=4))
    jobs = [
        pipeline.prepare(scene, Settings(seed=0, attempts=2), index) for index, scene in enumerate([easy, FIGURES] * 2)
    ]
    results = pipeline.run(jobs, batch_size=2, watcher=lambda at: at.step.index or sizes.append(len(at.latents)))
    assert [(result.seed, result.verification.attempts) for result in results] == [(0, 1), (1, 2), (2, 1), (3, 2)]
    assert sizes == [2, 2, 2]


def test_the_command_reports_each_region_and_exits_with_3_for_a_miss(reground):
    Path("scene.json").write_text(FIGURES.model_dump_json())
    command = ("generate", "--scene", "scene.json", "--model", "shapes", "--seed", 0, "--force")
    status, output, _ = reground(*command, "--verify")
    assert (status, output.count("  found ")) == (0, 2)
    status, output, _ = reground(*command, "--threshold", 1, "--attempts", 2, "--json")
    report = json.loads(output)["verification"]
    assert (status, report["passed"], report["attempts"]) == (3, False, 2)
    reground("generate", "--scene", "out.png", "-o", "again.png")
    assert Path("again.png").read_bytes() == Path("out.png").read_bytes()


def test_a_second_copy_is_drawn_again():
    class SeesDouble(Fussy):
        def __call__(self, image, phrases):
            self.images.append(image)
            return detect(image) + [Detection("blue square", (0.6, 0, 0.9, 0.3), 1)] * (len(self.images) == 1)

    for allow_extras, attempts in ((False, 2), (True, 1)):
        pipeline = Pipeline.from_pretrained("shapes", detector=SeesDouble(0))
        report = pipeline(FIGURES, seed=5, attempts=4, allow_extras=allow_extras).verification
        assert (report.passed, report.attempts) == (True, attempts)
