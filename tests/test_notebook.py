import io
from dataclasses import replace
from xml.etree import ElementTree

from PIL import Image
from support import FIGURES


def test_a_scene_shows_its_boxes_and_its_text_stays_text():
    svg = ElementTree.fromstring(FIGURES.replace(prompt="<script>&")._repr_svg_())
    assert [part.text for part in svg if part.text] == ["red circle", "blue square", "<script>&"]
    assert float(svg[1].get("width")) / float(svg.get("width")) == 0.4


def test_a_result_shows_its_image_unless_it_was_flagged(shapes):
    result = shapes(FIGURES, steps=1)
    assert Image.open(io.BytesIO(result._repr_png_())).tobytes() == result.image.tobytes()
    assert replace(result, flagged=True)._repr_png_() is None
