import numpy as np
import pytest
from PIL import Image
from support import FIGURES

from reground import InputError, Scene


@pytest.mark.parametrize(("factor", "side", "passes"), [(1.3, 166, 1), (2, 256, 4)])
def test_upscaling_keeps_the_picture_and_its_regions(shapes, factor, side, passes):
    sides = []
    with shapes.model.vae.module.decoder.register_forward_hook(lambda *call: sides.append(call[2].shape[2])):
        large = shapes(FIGURES, seed=0, steps=10, upscale=factor, verify=True)
    assert (large.image.size, large.verification.passed, sides) == ((side, side), True, [128] + [192] * passes)
    plain = shapes(FIGURES, seed=0, steps=10).image.resize(large.image.size)
    assert 0 < np.abs(np.subtract(large.image, plain, dtype=int)).mean() < 5


def test_any_picture_can_be_enlarged_and_keeps_its_transparency(shapes):
    source = shapes(FIGURES, seed=0, steps=5).image.convert("RGBA")
    source.putalpha(100)
    large = shapes(Scene(prompt=FIGURES.prompt, source_image=source), seed=1, steps=10, upscale=1.5).image
    assert (large.size, large.getpixel((5, 5))[3]) == ((192, 192), 100)
    assert np.abs(np.subtract(large, source.resize(large.size), dtype=int)).mean() < 5


def test_too_large_a_result_is_refused_before_sampling(shapes):
    with pytest.raises(InputError, match="50,000,000"):
        shapes(Scene(prompt="", source_image=Image.new("RGB", (2000, 2000))), upscale=4)
