import pytest
import skimage.data
import tiny_judges
import torch
from coco_names import COCO_NAMES
from PIL import Image
from verified import LEFT, PICTURE, scene_of

from reground.verification.checking import check_image
from reground.verification.loading import load_detector
from reground.verification.standalone import verify


@pytest.fixture(scope="module")
def detr():
    return load_detector("facebook/detr-resnet-50")


def test_detr_finds_the_cup_in_a_photograph(detr):
    cup = (0.28, 0.04, 0.69, 0.75)
    scene = scene_of(("a white mug of espresso", cup), ("dog", (0, 0, 0.3, 0.5)), ("unicorn", (0, 0.7, 0.2, 1)))
    report = check_image(Image.fromarray(skimage.data.coffee()), scene, detr)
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
    assert check_image(image, scene_of(("cat " * 20, LEFT)), detector).passed is None


def test_a_fixed_detector_knows_every_coco_class_in_a_phrase(detr):
    assert [detr.labels_for(f"an orange and white {name} in a room") for name in COCO_NAMES] == [
        {name} for name in COCO_NAMES
    ]


def test_detr_passes_a_right_box_and_fails_a_wrong_box_and_a_missing_object(detr):
    class Once:
        """DETR's answer does not depend on the scene, so it is asked once."""

        name, threshold, labels_for = detr.name, detr.threshold, detr.labels_for

        def __call__(self, image, phrases):
            return detections

    photo = Image.fromarray(skimage.data.astronaut())
    detections, woman = detr(photo), ("a woman in an orange suit", (0.03, 0.03, 0.72, 1))
    scenes = [scene_of(woman), scene_of(("woman", (0.7, 0, 1, 0.6))), scene_of(woman, ("dog", (0.6, 0.7, 1, 1)))]
    reports = [verify(photo, scene, detector=Once()) for scene in scenes]
    assert [[region.found for region in report.regions] for report in reports] == [[True], [False], [True, False]]
    assert [report.passed for report in reports] == [True, False, False]


def test_detr_counts_a_second_cat(detr):
    cat = Image.fromarray(skimage.data.chelsea())
    photo = Image.new("RGB", (2 * cat.width + 60, cat.height), "white")
    photo.paste(cat), photo.paste(cat.transpose(Image.Transpose.FLIP_LEFT_RIGHT), (cat.width + 60, 0))
    report = verify(photo, scene_of(("cat", (0, 0, 0.47, 1)), prompt="a tabby cat"), detector=detr)
    assert (report.regions[0].found, [copy.label for copy in report.surplus], report.passed) == (True, ["cat"], False)
