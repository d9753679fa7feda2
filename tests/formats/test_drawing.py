from PIL import Image, ImageColor

from reground import Region, Scene
from reground.formats.drawing import VERDICTS, draw_regions


def test_an_extra_and_a_failed_erasure_are_outlined_in_red():
    black, red = Image.new("RGB", (256, 256)), ImageColor.getrgb(VERDICTS[False][0])
    scene = Scene(prompt="", source_image=black, regions=[Region(action="erase", box=(0, 0.5, 0.4, 1))])
    drawn = draw_regions(black, scene, verdicts=[False], extras=[("cat", (0.6, 0.5, 1, 1))])
    assert [drawn.getpixel((x, 200)) for x in (0, 128, 255)] == [red, (0, 0, 0), red]
