import numpy as np
import pytest
from scipy import ndimage

from reground.shapes.world import SHAPES, silhouette
from reground.verification.shapes import _opened
from reground.verification.silhouettes import MARGIN, _Patch


@pytest.mark.parametrize("width", [9, 121, 122, 123, 128, 251, 600])
def test_overlaps_counted_in_bits_are_those_of_the_pixels(width):
    rng = np.random.default_rng(width)
    mask = rng.random((17, width)) < 0.7
    for shape in SHAPES:
        for left, top, right, bottom in [(-3, -3, 3, 3), *rng.integers(-MARGIN, MARGIN + 1, (5, 4)).tolist()]:
            right, bottom = width + right, 17 + bottom
            ideal = np.asarray(silhouette(shape, (0, 0, 1, 1), (right - left, bottom - top))) > 127
            ideal = np.pad(ideal, [(top + MARGIN, 17 + MARGIN - bottom), (left + MARGIN, width + MARGIN - right)])
            padded = np.pad(mask, MARGIN)
            assert (
                _Patch(mask).overlap(shape, left, top, right, bottom) == (ideal & padded).sum() / (ideal | padded).sum()
            )


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (2, 2), (30, 41)])
def test_opening_is_scipys(shape):
    for mask in np.random.default_rng(0).random((20, *shape)) < 0.8:
        assert np.array_equal(_opened(mask), ndimage.binary_opening(mask, np.ones((2, 2))))
