from random import Random

import numpy as np
import pytest
import skimage.data
import tiny_judges
from PIL import Image

from reground.shapes.world import Figure, Picture, random_picture, render, silhouette
from reground.verification.segmentation import load_segmenter


def truth(figure):
    return np.asarray(silhouette(figure.shape, figure.box, (128, 128))) > 127


def mask_iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_a_figures_mask_is_its_silhouette():
    for picture in (random_picture(Random(seed), 1 + seed % 6) for seed in range(12)):
        masks = load_segmenter("shapes")(render(picture), [figure.box for figure in picture.figures])
        assert min(mask_iou(mask, truth(figure)) for mask, figure in zip(masks, picture.figures, strict=True)) > 0.93


def test_overlapping_figures_get_their_visible_pixels():
    far, near = Figure("cross", "blue", (0.1, 0.1, 0.9, 0.9)), Figure("circle", "red", (0.38, 0.38, 0.62, 0.62))
    masks = list(load_segmenter("shapes")(render(Picture((far, near), "snow")), [far.box, near.box]))
    assert mask_iou(masks[0], truth(far) & ~truth(near)) > 0.93
    assert mask_iou(masks[1], truth(near)) > 0.93


def test_a_box_with_nothing_in_it_is_its_own_mask():
    [mask] = load_segmenter("shapes")(Image.new("RGB", (96, 48), "white"), [(0.5, 0, 1, 0.5)])
    assert (mask[:24, 48:].all(), mask.sum()) == (True, 24 * 48)


def test_sam_gets_boxes_in_its_own_pixels_and_returns_masks_in_the_images(tmp_path):
    segmenter, seen = load_segmenter(tiny_judges.sam(tmp_path)), []
    segmenter._model.register_forward_pre_hook(
        lambda _, __, options: seen.append(options["input_boxes"].flatten().tolist()), with_kwargs=True
    )
    left, right = segmenter(Image.new("RGBA", (96, 48)), [(0, 0, 0.5, 1), (0.5, 0.5, 1, 1)])
    assert seen == [[0, 0, 16, 16], [16, 8, 32, 16]]
    assert [(mask.shape, mask.dtype, mask.any()) for mask in (left, right)] == [((48, 96), bool, True)] * 2
    assert not left[:, 48:].any()


@pytest.mark.slow
def test_sam_outlines_the_horse_of_a_silhouette():
    horse = ~skimage.data.horse()
    image = Image.fromarray(
        np.where(horse[..., None], np.uint8([110, 60, 30]), skimage.data.coffee()[:328, :400] // 4 + 180)
    )
    box = np.divide(Image.fromarray(horse).getbbox(), image.size * 2)
    [mask] = load_segmenter()(image, [tuple(box.tolist())])
    assert mask_iou(mask, horse) > 0.9
