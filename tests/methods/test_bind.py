import numpy as np
import pytest
import torch
from PIL import Image
from support import FIGURES, PETS

from reground import Region, Scene, Settings
from reground.methods import Step
from reground.shapes.world import COLOURS

LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 1, 1)


def seen(pipeline, prompt, *regions, **settings):
    """The words that the left and the right half of the image can see."""
    job = pipeline.prepare(Scene(prompt=prompt, regions=regions), Settings(methods=["bind"], **settings))
    text, mask = job.model_scene.prompt, job.conditioning.hooks.mask("cross", (1, 2))
    words = [text[start:end] for start, end in pipeline.model.spans(text)]
    halves = torch.zeros(2, len(words)) if mask is None else mask
    return [" ".join(word for word, bias in zip(words, half, strict=True) if word and bias > -1e9) for half in halves]


@pytest.mark.parametrize(
    ("prompt", "phrases", "expected"),
    [
        ("a red circle and a square", ["circle", "square"], ["a red circle and a", "a and a square"]),
        ("two rings on snow", ["ring", "ring"], ["two rings on snow"] * 2),
        ("three rings and a cross", ["ring", "cross"], ["three rings and a", "three rings and a cross"]),
        ("a red ring and a blue ring", ["ring", "ring"], ["a red ring and a", "a and a blue ring"]),
        ("a ring", ["ring", "cross"], ["a ring ,", "a , cross"]),
        ("two circles", ["red circle", "blue circle"], ["two circles , red circle ,", "two circles , , blue circle"]),
    ],
)
def test_words_are_seen_only_from_their_regions(shapes, prompt, phrases, expected):
    regions = [Region(phrase=phrase, box=box) for phrase, box in zip(phrases, (LEFT, RIGHT), strict=True)]
    assert seen(shapes, prompt, *regions) == expected


def test_a_mask_is_followed_by_its_outline(shapes):
    mask = Image.new("1", (10, 10))
    mask.paste(1, (0, 0, 5, 10))
    mask.paste(1, (0, 0, 10, 1))
    assert seen(shapes, "a ring", Region(phrase="ring", mask=mask)) == ["a ring", "a"]


def test_among_equals_the_smaller_region_is_nearer(shapes):
    large, small = Region(phrase="square", box=(0, 0, 1, 1)), Region(phrase="ring", box=LEFT)
    assert seen(shapes, "square, ring", large, small) == [", ring", "square ,"]
    assert seen(shapes, "square, ring", large.replace(layer=1), small) == ["square ,", "square ,"]


def test_rest_favours_unbound_words_only_outside_the_regions(shapes):
    scene = Scene(prompt="a ring and a cross", regions=[Region(phrase="ring", box=LEFT)])
    job = shapes.prepare(scene, Settings(methods=["bind:boost=2,rest=1"]))
    left, right = job.conditioning.hooks.mask("cross", (1, 2)).tolist()
    assert left == [0, 0, 2, 0, 0, 0, 0]
    assert right == [0, 1, -np.inf, 1, 1, 1, 0]


def test_occlusion_is_the_share_of_a_cell_from_which_the_nearer_region_has_it(shapes):
    regions = [Region(phrase="square", box=(0, 0, 1, 1)), Region(phrase="ring", box=(0, 0, 0.6, 1))]
    for occlusion, square_is_seen in ((0.15, False), (0.25, True)):
        job = shapes.prepare(Scene(prompt="square, ring", regions=regions), Settings(methods=[f"bind:{occlusion=}"]))
        assert job.conditioning.hooks.mask("grounding", (1, 2))[1, 0].isfinite() == square_is_seen


def test_a_hidden_word_and_slot_get_no_attention(gligen):
    scene = PETS.replace(regions=[Region(phrase="cat", box=(0, 0, 1, 1)), Region(phrase="dog", box=RIGHT)])
    job, layer = gligen.prepare(scene, Settings(methods=["bind"])), gligen.model.traits.layers[0]
    denoiser = gligen.model.condition([job.conditioning], job.settings)
    [maps] = denoiser.observe(
        torch.randn(1, 4, 16, 16), Step(0, 50, 981.0, gate=1), [0], [layer], ["cross", "grounding"]
    )
    for cat in (maps.cross[layer][..., job.layout.groups[0].tokens[0]], maps.grounding[layer][..., 256]):
        assert cat[..., :8].min() > 0 == cat[..., 8:].max()


@pytest.mark.parametrize("nearer", ["red", "blue"])
def test_the_nearer_square_has_the_overlap(shapes, nearer):
    boxes = {"red": (0.1, 0.1, 0.6, 0.6), "blue": (0.35, 0.35, 0.85, 0.85)}
    regions = [Region(phrase=f"{name} square", box=box, layer=name == nearer) for name, box in boxes.items()]
    image = shapes(Scene(prompt="a red square and a blue square on snow", regions=regions), seed=0).image
    assert (np.abs(np.asarray(image)[45:77, 45:77] - np.array(COLOURS[nearer])).max(-1) < 50).mean() > 0.7


def test_weight_raises_a_phrases_attention_and_brings_bind(gligen):
    def attention(weight):
        scene = PETS.replace(regions=[PETS.regions[0].replace(weight=weight)])
        result = gligen(scene, seed=0, steps=1, attention=True)
        assert result.settings.methods == ("bind",)
        return result.attention["cat"].max()

    assert attention(3) > 2 * attention(0.5)
    weighted = PETS.replace(regions=[PETS.regions[0].replace(weight=3)])
    assert "without the method bind" in gligen.prepare(weighted, Settings(methods=[])).warnings[0]


def test_bind_removes_the_second_copies_of_parallel_wiring(shapes):
    def extras(methods):
        results = shapes.stream([FIGURES] * 4, seed=1, wiring="parallel", methods=methods, verify=True)
        return sum(len(result.verification.extras) for result in results)

    assert extras(["bind"]) == 0 < extras([])


@pytest.mark.parametrize("methods", [[], ["bind"]])
def test_a_background_box_leaves_the_figure_in_its_own(shapes, methods):
    regions = [Region(phrase="sand", box=(0, 0, 1, 1)), Region(phrase="red circle", box=(0.1, 0.1, 0.4, 0.4))]
    result = shapes(Scene(prompt="a red circle", regions=regions), seed=0, methods=methods, verify=True)
    assert result.verification.regions[1].iou > 0.8
    assert np.abs(np.subtract(result.image.getpixel((120, 5)), (224, 202, 162))).max() < 10


def test_phrases_that_share_a_noun_are_groups_of_their_own(shapes):
    job = shapes.prepare(
        Scene(
            prompt="two circles",
            regions=[{"phrase": "red circle", "box": LEFT}, {"phrase": "blue circle", "box": RIGHT}],
        ),
        Settings(methods=["refocus"]),
    )
    assert [group.text for group in job.layout.groups] == ["red circle", "blue circle"]
