import ast
import re

import pytest
from support import FIGURES, ROOT

from reground import InputError, Scene, Settings

BOX = {"phrase": "ring", "box": [0, 0, 1, 1]}


@pytest.mark.parametrize(
    ("scene", "settings", "field"),
    [
        ({"regions": [BOX, BOX | {"box": [0.5, 0, 0.2, 1]}]}, {}, "regions.1.box"),
        ({"regions": [BOX, BOX | {"box": [0, 0, 7, 1]}]}, {}, "regions.1.box"),
        ({"regions": [BOX | {"phrase": " "}]}, {}, "regions.0.phrase"),
        ({"regions": [BOX, BOX | {"phrase": "zebra"}]}, {}, "regions.1.phrase"),
        ({"negative_prompt": "<lora:a:1>"}, {}, "negative_prompt"),
        ({"prompt": "a zebra"}, {}, "prompt"),
        ({}, {"steps": 0}, "steps"),
        ({}, {"width": 1001}, "width"),
        ({}, {"sampler": "lms"}, "sampler"),
        ({}, {"methods": ["refocus:car=-1"]}, "methods"),
    ],
)
def test_an_error_names_its_field(shapes, scene, settings, field):
    with pytest.raises(InputError) as refusal:
        list(shapes.stream([Scene(**dict(FIGURES) | scene)], Settings(**settings)))
    assert refusal.value.field == field


def test_the_command_adds_its_flag(reground):
    assert reground("generate", "a ring", "--cfg-share", 2)[2].endswith("(--cfg-share)\n")


def test_no_library_text_names_a_flag():
    package = ROOT / "src" / "reground"
    library = [path for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in ("cli", "studio")]
    texts = [
        (path.name, node.value)
        for path in library
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert [(name, text) for name, text in texts if re.search(r"(?<![\w(-])--[a-z]{2}", text)] == []
