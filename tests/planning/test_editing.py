"""Edits in words, with scripted replies."""

import json

import pytest
from chats import Scripted
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from strategies import json_values

from reground import Planner, PlanningError, Region, Scene
from reground.errors import NoLayoutError
from reground.spec import rasters

# No corner is a whole pixel of the model's canvas, so any rounding would show.
LEFT, RIGHT = (0.05, 0.1, 0.45, 0.51), (0.55, 0.49, 0.95, 0.9)
LEFT_PIXELS, RIGHT_PIXELS = (26, 51, 230, 261), (282, 251, 486, 461)
TOP, TOP_PIXELS = (0.625, 0.0625, 0.875, 0.3125), (320, 32, 448, 160)
CIRCLE = Region(phrase="red circle", box=LEFT, image=Image.new("RGB", (8, 8), "red"), layer=2, weight=1.5)
SQUARE = Region(phrase="Blue square", box=RIGHT, mask=Image.radial_gradient("L"))
PROMPT = "a red circle and a blue square on (snow:1.2)"
SHAPES = Scene(prompt=PROMPT, negative_prompt="blurry,rings", regions=[CIRCLE, SQUARE], seed=4)
BOXES = SHAPES.replace(regions=[CIRCLE, SQUARE.replace(mask=None)])
CATS = Scene(
    prompt="two cats on a rug",
    regions=[Region(phrase="cat", box=(10, 10, 90, 90)), Region(phrase="cat", box=(110, 10.3, 190, 90))],
    canvas=(200, 100),
)
SPANISH = Scene(
    prompt="un círculo rojo y un cuadrado",
    regions=[Region(phrase="círculo rojo", box=LEFT), Region(phrase="cuadrado", box=RIGHT)],
)
CHINESE = Scene(
    prompt="草地上有一只猫和一只狗", regions=[Region(phrase="猫", box=LEFT), Region(phrase="狗", box=RIGHT)]
)


def move(region, box):
    return {"op": "move", "region": region, "box": dict(zip(("x0", "y0", "x1", "y1"), box, strict=True))}


def relabel(region, name):
    return {"op": "relabel", "region": region, "name": name}


def remove(region):
    return {"op": "remove", "region": region}


def add(name, box):
    return {"op": "add", "name": name, "box": box}


def reword(old, new):
    return {"op": "reword", "old": old, "new": new}


def avoid(name):
    return {"op": "avoid", "name": name}


def answer(*operations, relations=()):
    stated = [dict(zip(("subject", "relation", "object"), relation, strict=True)) for relation in relations]
    return json.dumps({"operations": operations, "relations": stated})


def edited(scene, *operations, relations=()):
    return Planner(Scripted(answer(*operations, relations=relations))).edit(scene, "a change")


# The scene, the user's words, a correct reply, each region's changed fields (None: gone), and the scene's.
ORDINARY = [
    (
        SHAPES,
        "Make the red circle purple",
        [relabel(1, "purple circle"), reword("red", "purple")],
        [{"phrase": "purple circle"}, {}],
        {"prompt": "a purple circle and a blue square on (snow:1.2)"},
    ),
    (
        SHAPES,
        "make everything green",
        [relabel(1, "green circle"), relabel(2, "green square"), reword("red", "green"), reword("blue", "green")],
        [{"phrase": "green circle"}, {"phrase": "green square"}],
        {"prompt": "a green circle and a green square on (snow:1.2)"},
    ),
    (
        SHAPES,
        "Move the red one to the right",
        [move(1, (128, 51, 320, 261))],
        [{"box": (0.25, 0.1, 0.625, 0.51)}, {}],
        {},
    ),
    (BOXES, "swap the two shapes", [move(1, RIGHT_PIXELS), move(2, LEFT_PIXELS)], [{"box": RIGHT}, {"box": LEFT}], {}),
    (
        SHAPES,
        "swap their colours",
        [relabel(1, "blue circle"), relabel(2, "red square"), reword("red", "blue"), reword("blue", "red")],
        [{"phrase": "blue circle"}, {"phrase": "red square"}],
        {"prompt": "a blue circle and a red square on (snow:1.2)"},
    ),
    (BOXES, "Without moving the circle, put the square at the top", [move(2, TOP_PIXELS)], [{}, {"box": TOP}], {}),
    (
        BOXES,
        "make them all smaller",
        [move(1, (64, 96, 192, 224)), move(2, (320, 288, 448, 416))],
        [{"box": (0.125, 0.1875, 0.375, 0.4375)}, {"box": (0.625, 0.5625, 0.875, 0.8125)}],
        {},
    ),
    (SHAPES, "the circle is too narrow", [move(1, (0, 51, 256, 261))], [{"box": (0, 0.1, 0.5, 0.51)}, {}], {}),
    (
        SHAPES,
        "get rid of the blue one",
        [remove(2), reword(" and a blue square", "")],
        [{}, None],
        {"prompt": "a red circle on (snow:1.2)"},
    ),
    (
        SHAPES,
        "remove everything except the square",
        [remove(1), reword("a red circle and ", "")],
        [None, {}],
        {"prompt": "a blue square on (snow:1.2)"},
    ),
    (
        SHAPES,
        "without any circles",
        [remove(1), reword("a red circle and ", ""), avoid("circles")],
        [None, {}],
        {"prompt": "a blue square on (snow:1.2)", "negative_prompt": "blurry,rings, circles"},
    ),
    (SHAPES, "no shadows, please", [avoid("shadows")], [{}, {}], {"negative_prompt": "blurry,rings, shadows"}),
    (
        SHAPES,
        "I'd like a ring in the corner after all",
        [add("ring", TOP_PIXELS), reword("a red", "a ring, a red")],
        [{}, {}, {"phrase": "ring", "box": TOP}],
        {"prompt": "a ring, a red circle and a blue square on (snow:1.2)", "negative_prompt": "blurry"},
    ),
    (
        SHAPES,
        'turn the square into a sign that says "Route 66"',
        [relabel(2, '"Route 66" sign'), reword("blue square", '"Route 66" sign')],
        [{}, {"phrase": '"Route 66" sign'}],
        {"prompt": 'a red circle and a "Route 66" sign on (snow:1.2)'},
    ),
    (SHAPES, "on grass", [reword("snow", "grass")], [{}, {}], {"prompt": PROMPT.replace("snow", "grass")}),
    (SHAPES, "as a watercolour", [reword("", "watercolour")], [{}, {}], {"prompt": f"{PROMPT}, watercolour"}),
    (
        SHAPES.replace(prompt="two shapes"),
        "make the circle yellow and move it up to the right",
        [relabel(1, "yellow circle"), move(1, TOP_PIXELS)],
        [{"phrase": "yellow circle", "box": TOP}, {}],
        {},
    ),
    (CATS, "remove the left cat", [remove(1), reword("two cats", "a cat")], [None, {}], {"prompt": "a cat on a rug"}),
    (CATS, "move the second one left", [move(2, (256, 53, 448, 461))], [{}, {"box": (100, 10.3, 175, 90)}], {}),
    (
        CATS,
        "one more",
        [add("cat", TOP_PIXELS), reword("two", "three")],
        [{}, {}, {"phrase": "cat", "box": (125, 6.25, 175, 31.25)}],
        {"prompt": "three cats on a rug"},
    ),
    (SHAPES, "Schieb den Kreis nach oben rechts", [move(1, TOP_PIXELS)], [{"box": TOP}, {}], {}),
    (
        SPANISH,
        "pinta el rojo de verde",
        [relabel(1, "círculo verde"), reword("rojo", "verde")],
        [{"phrase": "círculo verde"}, {}],
        {"prompt": "un círculo verde y un cuadrado"},
    ),
    (CHINESE, "把狗去掉", [remove(2), reword("和一只狗", "")], [{}, None], {"prompt": "草地上有一只猫"}),
]


@pytest.mark.parametrize(("scene", "change", "operations", "regions", "fields"), ORDINARY, ids=range(len(ORDINARY)))
def test_an_ordinary_edit_gives_exactly_the_intended_scene(scene, change, operations, regions, fields):
    old = [region.given for region in scene.regions] + [{}]
    intended = [Region(**old[index] | changes) for index, changes in enumerate(regions) if changes is not None]
    plan = Planner(chat := Scripted(answer(*operations))).edit(scene, change)
    assert (dict(plan.scene), plan.repairs) == (dict(scene.replace(regions=intended, **fields)), ())
    assert chat.questions[0].endswith(f"Change: {change}")
    assert f'"region": 2, "name": "{scene.regions[1].phrase}"' in chat.questions[0]


def test_an_edit_says_what_it_did():
    plan = edited(SHAPES, add("sun", TOP_PIXELS), remove(1), relabel(2, "kite"), move(2, LEFT_PIXELS), avoid("fog"))
    assert plan.origins == (1, None)
    assert plan.changes == (
        'Region 1 ("red circle") was removed.',
        'Region 2 ("Blue square") is now "kite".',
        'Region 2 ("Blue square") was moved.',
        'Region 2 ("sun") was added.',
        'The prompt is now "a kite on (snow:1.2), a sun".',
        'The negative prompt is now "blurry,rings, fog".',
    )


def test_regions_of_a_photo_keep_their_actions():
    regions = [Region(phrase="cat", box=LEFT, action="keep"), Region(box=RIGHT, action="erase")]
    photo = Scene(prompt="a cat", regions=regions, source_image=Image.new("RGB", (64, 64)))
    plan = edited(photo, relabel(1, "kitten"), move(2, TOP_PIXELS))
    intended = [regions[0].replace(phrase="kitten"), regions[1].replace(box=TOP)]
    assert dict(plan.scene) == dict(photo.replace(prompt="a kitten", regions=intended))
    assert "not its pixels" in plan.repairs[-1]


def test_a_mask_moves_with_its_region():
    def corner_shape(x, y, side):
        mask = Image.new("L", (64, 32))
        mask.paste(255, (x, y, x + side, y + side))
        mask.paste(0, (x + side // 2, y, x + side, y + side // 2))
        return Region(phrase="step", mask=mask)

    [moved] = edited(Scene(prompt="", regions=[corner_shape(8, 4, 8)]), move(1, (256, 128, 384, 384))).scene.regions
    assert moved.box is None
    assert rasters.decode(moved.mask).tobytes() == rasters.decode(corner_shape(32, 8, 16).mask).tobytes()


def test_a_false_relation_moves_only_what_the_edit_placed():
    relations = [("sun", "left of", "blue square"), ("red circle", "below", "blue square")]
    plan = edited(SHAPES, add("sun", (400, 20, 600, 120)), relations=relations)
    *old, sun = plan.scene.regions
    assert (old, sun.box[0] < RIGHT[0]) == ([CIRCLE, SQUARE], True)
    assert "so that sun is left of Blue square" in plan.repairs[0]


@pytest.mark.parametrize(
    ("scene", "operations", "prompt"),
    [
        (SHAPES, [relabel(1, "orange circle")], "an orange circle and a blue square on (snow:1.2)"),
        (SHAPES, [remove(2), reword("a", "")], "a red circle on (snow:1.2)"),
        (SHAPES, [add("sun", TOP_PIXELS), reword("a moon", "a sun")], f"{PROMPT}, a sun"),
        (SHAPES.replace(prompt="two circles"), [relabel(1, "green circle")], "two circles"),
        (CATS, [remove(1), reword("cat", "dog")], "a cat on a rug"),
        (CATS, [relabel(1, "dog"), relabel(2, "dog")], "two dogs on a rug"),
        (CATS, [relabel(2, "dog")], "a cat on a rug, a dog"),
        (CATS.replace(prompt="cats on a rug"), [add("cat", TOP_PIXELS)], "cats on a rug"),
    ],
    ids=range(8),
)
def test_the_prompt_follows_the_regions_if_the_model_forgets_it(scene, operations, prompt):
    assert edited(scene, *operations).scene.prompt == prompt


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (answer(), "Nothing has changed"),
        (answer(move(1, LEFT_PIXELS)), "Nothing has changed"),
        (answer(remove(0)), "no region 0"),
        (answer(remove(True)), "no region true"),
        (answer(remove(1), relabel(1, "ring")), "both changed and removed"),
        (answer(move(1, TOP)), "not fractions"),
        (answer({"op": "rotate", "region": 1}), "not one of the operations"),
        (answer(*(add("ant", (x, 0, x + 9, 9)) for x in range(29))), "at most 30"),
        ("red circle: (0, 0, 99, 99)", "no list of"),
    ],
    ids=range(9),
)
def test_a_faulty_edit_is_asked_again_and_never_applied(bad, fault):
    chat = Scripted(bad, f"```json\n{json.dumps([remove('2')])}\n```")
    assert Planner(chat).edit(SHAPES, "a change").scene.regions == (CIRCLE,)
    assert fault in chat.questions[1]
    with pytest.raises(PlanningError, match="3 tries"):
        Planner(Scripted(bad, bad, bad)).edit(SHAPES, "a change")


wild_operations = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["move", "relabel", "remove", "add", "reword", "avoid"]),
        "region": st.just(1),
        "box": st.lists(st.integers(-200, 900), min_size=4, max_size=4) | json_values,
        **dict.fromkeys(("name", "old", "new"), st.text("a (red\\", max_size=6)),
    }
)


@given(st.lists(wild_operations, max_size=3))
def test_no_reply_changes_a_region_that_it_does_not_number(operations):
    try:
        scene = Planner(Scripted(*[answer(*operations)] * 3)).edit(SHAPES, "a change").scene
    except NoLayoutError:
        return
    assert SQUARE in scene.regions
    assert scene.seed == 4
