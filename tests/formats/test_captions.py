import json

import pytest

from reground import InputError, read_scenes
from reground.formats.scene_lines import SceneLines
from reground.spec.prompts import plain

FOX = {"bbox": [400, 100, 900, 550], "desc": "A fox (red)."}
SIGN = {"type": "text", "bbox": [0, 500, 200, 1000], "text": "DEN", "desc": "Bold letters."}
IDEOGRAM = {
    "high_level_description": "A fox",
    "style_description": {"medium": "Photograph.", "color_palette": ["#FFFFFF"]},
    "compositional_deconstruction": {"background": "Snow.", "elements": [FOX, SIGN, {"desc": "Mist."}]},
}
FLUX = "A fox <fox_1> by a <b> [sign] <road_sign_2>. " + json.dumps(
    [{"id": "fox_1"} | FOX, {"id": "road_sign_2", "bbox": SIGN["bbox"]}]
)
BOXES = [(0.1, 0.4, 0.55, 0.9), (0.5, 0, 1, 0.2)]


@pytest.mark.parametrize(
    ("name", "text", "texts"),
    [
        ("a.json", json.dumps(IDEOGRAM), ["A fox. Snow. Photograph. Mist.", 'the text "DEN", Bold letters']),
        ("a.txt", FLUX, ["A fox by a <b> [sign].", "road sign"]),
    ],
    ids=["Ideogram", "FLUX"],
)
def test_a_caption_is_a_scene_whose_boxes_had_y_first(tmp_path, name, text, texts):
    (tmp_path / name).write_text(text, "utf-8-sig")
    (tmp_path / "a.jsonl").write_text(text)
    [scene] = read_scenes(tmp_path / name)
    assert [plain(text) for text in scene.texts.values()] == [texts[0], "", "A fox (red)", texts[1]]
    assert (scene.boxes, read_scenes(tmp_path / "a.jsonl")) == (BOXES, [scene])
    assert len(SceneLines.index(tmp_path / "a.jsonl", 32).phrases) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('A fox. [{"id": "fox_1", "bbox": [0.1, 0.1, 0.5, 0.5]}]', "from 0 to 1000"),
        ('A fox. [{"id": "fox_1", "bbox": [900, 100, 400, 550]}]', "top, left, bottom and right"),
        ('A fox. [{"id": "fox_1", "tgt_bbox": [0, 0, 9, 9]}]', "describes an edit"),
        ('A fox. [{"id": "fox_1", "bbox": [0, 0, 9', "The table after the caption: The JSON is broken"),
        ('{"compositional_deconstruction": {"elements": ["fox"]}}', "The elements are"),
        ('[{"bbox": [10, 10, 50, 50]}]', "Expected one JSON object"),
        (f"```json\n{json.dumps(IDEOGRAM)}", "a.txt: The JSON is broken at line 1"),
    ],
)
def test_a_bad_caption_is_explained(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scenes(tmp_path / "a.txt")
