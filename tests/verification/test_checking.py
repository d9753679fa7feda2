import json

import numpy as np
import pytest
from coco_names import COCO_NAMES
from verified import LEFT, PICTURE, RIGHT, scene_of

from reground import InputError, Region, Settings
from reground.shapes.world import COLOURS, Figure, Picture, render
from reground.spec.phrases import class_of
from reground.verification.checking import check_image
from reground.verification.detection import Detection
from reground.verification.shapes import ShapesDetector
from reground.verification.standalone import verify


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
    report = check_image(PICTURE, scene_of(*regions), ShapesDetector())
    assert [region.found for region in report.regions] == verdicts
    assert ([extra.label for extra in report.extras], report.passed) == (extras, passed)


def test_the_matching_finds_as_many_regions_as_it_can():
    class Fixed(ShapesDetector):
        def __call__(self, image, phrases):
            return [Detection("red ring", (0.2, 0, 0.6, 1), 1), Detection("red ring", (0.08, 0, 0.48, 1), 1)]

    report = check_image(PICTURE, scene_of(("ring", (0.2, 0, 0.6, 1)), ("ring", (0.32, 0, 0.72, 1))), Fixed())
    assert [region.found for region in report.regions] == [True, True]


BELOW = (0.35, 0.74, 0.6, 0.98)
SQUARES = render(Picture((Figure("square", "blue", LEFT), Figure("square", "blue", RIGHT)), "snow"))


def with_blob(image, colour):
    """An L-shaped patch at BELOW, which fits no shape."""
    image = image.copy()
    image.paste(COLOURS[colour], (45, 95, 55, 125)), image.paste(COLOURS[colour], (45, 115, 77, 125))
    return image


def labels(detections):
    return [detection.label for detection in detections]


class Canned:
    """Reports what it is told to. With no classes, it takes any words."""

    name, threshold = "canned", 0.5

    def __init__(self, *detections, classes=COCO_NAMES):
        self.detections, self.classes = [Detection(*fields) for fields in detections], classes

    def labels_for(self, phrase):
        return frozenset(filter(None, [class_of(phrase, self.classes) if self.classes else phrase]))

    def __call__(self, image, phrases):
        self.asked = phrases
        return self.detections


@pytest.mark.parametrize(
    ("prompt", "phrase", "passed"),
    [
        ("a blue square on snow", "blue square", False),
        ("one square", "blue square", False),
        ("on snow", "square", False),
        ("a blue square and a red square", "blue square", False),
        ("a blue square and red squares", "blue square", False),
        ("a blue square and circles", "square", False),
        ("a blue square. The square is big", "square", False),
        ("a (blue square:1.3)", "(blue square:1.3)", False),
        ("two blue squares", "blue square", True),
        ("2 (squares:1.2)", "blue square", True),
        ("blue squares on snow", "square", True),
        ("a blue square and a square", "blue square", True),
        ("a blue square beside a big blue square", "square", True),
    ],
)
def test_a_second_copy_fails_unless_the_prompt_has_room_for_it(prompt, phrase, passed):
    scene = scene_of((phrase, LEFT), prompt=prompt)
    report = check_image(SQUARES, scene, ShapesDetector())
    assert (report.regions[0].found, report.passed, report.surplus) == (True, passed, () if passed else report.extras)
    assert check_image(SQUARES, scene, ShapesDetector(), Settings(allow_extras=True)).passed


@pytest.mark.parametrize(
    ("prompt", "phrase", "label", "surplus"),
    [
        ("two cats", "cat", "cat", 1),
        ("a black cat and a white cat", "black cat", "cat", 1),
        ("a cat and two kittens", "cat", "cat", 0),
        ("a dog and a hot dog", "dog", "dog", 2),
        ("a dog and a dog bowl", "dog", "dog", 2),
        ("a man and an astronaut", "man", "person", 1),
        ("a man in a crowd", "man", "person", 0),
        ("a flock of sheep", "sheep", "sheep", 0),
        ("a meadow", "sheep", "sheep", 2),
        ("a sheep", "sheep", "sheep", 2),
        ("a desk", "books", "book", 0),
        ("a park", "woman with a child", "person", 1),
    ],
)
@pytest.mark.parametrize("fixed", [True, False])
def test_the_prompts_numbers_are_shared_by_all_that_a_detector_cannot_tell_apart(prompt, phrase, label, surplus, fixed):
    found = [(label if fixed else phrase, box, score) for box, score in ((LEFT, 0.7), (RIGHT, 0.9), (BELOW, 0.6))]
    detector = Canned(*found, classes=COCO_NAMES if fixed else None)
    report = check_image(PICTURE, scene_of((phrase, LEFT), prompt=prompt), detector)
    assert sorted(copy.box for copy in report.surplus) == [BELOW, RIGHT][:surplus]


def test_a_copy_that_scores_far_under_its_original_counts_only_under_a_given_threshold():
    scene, detector = scene_of(("cat", LEFT)), Canned(("cat", LEFT, 0.99), ("cat", RIGHT, 0.55))
    assert [check_image(PICTURE, scene, detector, Settings(threshold=least)).passed for least in (None, 0.5)] == [
        True,
        False,
    ]


def test_a_second_box_on_one_object_is_no_copy():
    detector = Canned(("cat", LEFT, 0.9), ("cat", (0.04, 0.3, 0.5, 0.75), 0.6), ("cat", (0.1, 0.3, 0.2, 0.4), 0.6))
    assert check_image(PICTURE, scene_of(("cat", LEFT)), detector).passed


@pytest.mark.parametrize(
    ("colour", "prompt", "passed"), [("red", "", False), ("green", "", True), ("red", "two red circles", True)]
)
def test_a_malformed_object_is_a_copy_of_what_it_could_have_been(colour, prompt, passed):
    report = check_image(with_blob(PICTURE, colour), scene_of(("red circle", LEFT), prompt=prompt), ShapesDetector())
    assert (f"{colour} blob" in labels(report.extras), report.passed) == (True, passed)


def test_a_malformed_object_in_its_own_box_is_missing_and_no_copy():
    report = check_image(with_blob(PICTURE, "green"), scene_of(("green ring", BELOW)), ShapesDetector())
    assert (report.regions[0].found, report.surplus) == (False, ())


def test_with_classes_a_doubtful_object_fails_the_image():
    scene, settings = scene_of(("red circle", LEFT), ("blue cross", RIGHT)), Settings(classes=["circle", "cross"])
    report = check_image(with_blob(PICTURE, "green"), scene, ShapesDetector(), settings)
    assert (labels(report.doubtful), labels(report.unwanted), report.passed) == (["green blob"], ["green blob"], False)
    assert check_image(with_blob(PICTURE, "green"), scene, ShapesDetector(), settings.replace(allow_extras=True)).passed

    detector = Canned(
        ("cat", LEFT, 0.9), ("cat", LEFT, 0.4), ("dog", RIGHT, 0.3), ("dog", BELOW, 0.2), ("cup", BELOW, 0.4)
    )
    report = check_image(PICTURE, scene_of(("cat", LEFT)), detector, Settings(classes=["cat", "dog"]))
    assert ([found.box for found in report.doubtful], report.extras, report.passed) == ([RIGHT], (), False)
    assert check_image(PICTURE, scene_of(("cat", LEFT)), detector).passed


def test_a_hot_dog_does_not_hide_a_real_dog():
    detector = Canned(("hot dog", LEFT, 0.9), ("dog", RIGHT, 0.9), classes=None)
    report = check_image(PICTURE, scene_of(("hot dog", LEFT)), detector, Settings(classes=["hot dog", "dog"]))
    assert (detector.asked, labels(report.strays)) == (["hot dog", "dog"], ["dog"])


@pytest.mark.parametrize(
    ("threshold", "verdict"), [(None, (True, 1)), (0.7, (True, 0)), (0.9, (False, 0)), (0, (True, 2))]
)
def test_the_threshold_decides_which_detections_count(threshold, verdict):
    detector = Canned(("cat", LEFT, 0.8), ("cat", RIGHT, 0.6), ("cat", BELOW, 0.1))
    report = check_image(PICTURE, scene_of(("cat", LEFT)), detector, Settings(threshold=threshold))
    assert (report.regions[0].found, len(report.surplus)) == verdict


def test_an_attempt_without_a_copy_is_better():
    scene = scene_of(("blue square", LEFT))
    other = render(
        Picture((Figure("square", "blue", LEFT), Figure("ring", "red", RIGHT), Figure("ring", "red", BELOW)), "snow")
    )
    assert check_image(other, scene, ShapesDetector()).merit > check_image(SQUARES, scene, ShapesDetector()).merit


def test_a_kept_region_accounts_for_its_object_without_being_found():
    def check(*detections, drawn=BELOW):
        regions = Region(phrase="person", box=LEFT, action="keep"), Region(phrase="gnu", box=RIGHT, action="keep")
        scene = scene_of(*regions, ("person", drawn), source_image=PICTURE)
        return check_image(PICTURE, scene, Canned(*detections), Settings(classes=["person", "cow"]))

    new, in_crowd = ("person", BELOW, 0.9), ("person", (0.1, 0.3, 0.2, 0.5), 0.9)
    report = check(new, in_crowd, ("cow", RIGHT, 0.9), ("cow", (0.1, 0.3, 0.2, 0.5), 0.3))
    assert (report.passed, report.extras, str(report.regions[1])) == (True, (), 'kept "gnu"')
    assert check(("person", LEFT, 0.9), drawn=(0, 0.2, 0.5, 0.8)).regions[2].found is False


def test_what_the_source_image_had_is_no_copy_but_still_needs_a_label():
    scene = scene_of(("blue square", LEFT), prompt="a blue square", source_image=SQUARES)
    assert check_image(SQUARES, scene, ShapesDetector()).passed
    assert labels(check_image(SQUARES, scene, ShapesDetector(), Settings(classes=["square"])).strays) == ["blue square"]


@pytest.mark.parametrize(
    ("phrase", "box", "detector", "found"),
    [
        ("", BELOW, ShapesDetector(), True),
        ("", RIGHT, ShapesDetector(), False),
        ("ring", RIGHT, ShapesDetector(), False),
        ("watermark", BELOW, ShapesDetector(), None),
        ("", BELOW, Canned(classes=None), None),
        ("watermark", BELOW, Canned(classes=None), True),
    ],
)
def test_an_erased_region_passes_when_nothing_is_left_in_it(phrase, box, detector, found):
    scene = scene_of(Region(phrase=phrase, box=box, action="erase"), source_image=PICTURE)
    assert check_image(PICTURE, scene, detector).passed is found


@pytest.mark.parametrize(
    ("far", "near"),
    [
        (("square", (0.1, 0.1, 0.7, 0.7)), (0.35, 0.35, 0.9, 0.9)),
        (("cross", (0.1, 0.1, 0.9, 0.9)), (0.32, 0.32, 0.68, 0.68)),
        (("circle", (0.1, 0.2, 0.7, 0.8)), (0.35, 0.45, 0.95, 0.95)),
    ],
)
def test_a_region_does_not_fail_for_being_hidden_by_a_nearer_one(far, near):
    image = render(Picture((Figure(far[0], "blue", far[1]), Figure("square", "red", near)), "snow"))

    def check(phrase, layer):
        scene = scene_of((phrase, far[1]), Region(phrase="red square", box=near, layer=layer))
        return check_image(image, scene, ShapesDetector())

    report = check(f"blue {far[0]}", layer=1)
    assert (report.passed, report.extras) == (True, ())
    assert (check(f"blue {far[0]}", layer=-1).passed, check(f"green {far[0]}", layer=1).passed) == (False, False)


def test_a_hidden_region_still_needs_the_right_shape_unless_little_of_it_could_show():
    def verdict(far, *figures):
        image = render(Picture((*figures, Figure("square", "red", RIGHT)), "snow"))
        scene = scene_of(("blue ring", far), Region(phrase="red square", box=RIGHT, layer=1))
        return check_image(image, scene, ShapesDetector()).regions[0].found

    far = (0.2, 0.3, 0.62, 0.7)
    assert (verdict(far, Figure("square", "blue", far)), verdict((0.52, 0.3, 0.9, 0.7))) == (False, None)
    half = (0.35, 0.3, 0.75, 0.7)
    assert (verdict(half, Figure("square", "blue", half)), verdict(half)) == (None, False)


def test_a_users_detector_may_give_arrays_but_not_pixels():
    detector = Canned(("cat", np.array(LEFT), np.float32(0.9)), ("cat", list(RIGHT), 0.8))
    report = verify(PICTURE, scene_of(("cat", LEFT)), detector=detector)
    assert json.loads(json.dumps(report.to_dict()))["surplus"] == [{"label": "cat", "box": list(RIGHT), "score": 0.8}]
    with pytest.raises(InputError, match="divide pixels"):
        verify(PICTURE, scene_of(("cat", LEFT)), detector=Canned(("cat", (6, 38, 58, 90), 0.9)))
    with pytest.raises(InputError, match="labels_for"):
        verify(PICTURE, scene_of(("cat", LEFT)), detector=lambda image, phrases: [])
