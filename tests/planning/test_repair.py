"""Reading replies, and repairing layouts."""

import itertools
import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import boxes, json_values
from support import DATA

from reground.planning.prompt_text import recount, split_negations, stated_counts
from reground.planning.repair import is_valid, repair
from reground.planning.replies import Fault, as_phrase, read_reply
from reground.spec.boxes import Relation, RelationKind, area

CATS = [("cat", (245, 176, 345, 336)), ("cat", (1, 2, 3, 4))]
NAMED = [dict(zip(("x0", "y0", "x1", "y1"), box, strict=True)) for _, box in CATS]
OURS = json.dumps({"objects": [{"name": "cat", "count": 2, "boxes": NAMED}], "relations": []})


@pytest.mark.parametrize(
    "reply",
    [
        OURS,
        f"Sure! Here it is:\n```json\n{OURS}\n```\nCoordinates are (x0, y0, x1, y1) [in pixels].",
        f'<think>{{"objects": [maybe</think>{OURS}',
        f'[THINK]{{"objects": [maybe[/THINK]{OURS}',
        '[{"label": "Cat_1", "bbox": [245, 176, 345, 336]}, {"label": "cat2", "x1": 1, "y1": 2, "x2": 3, "y2": 4.0}]',
        '{"cat": [245, 176, 345, 336], "cat": [1, 2, 3, 4]}',
        "cat: (245, 176, 345, 336);cat: (1,2,3,4)",
        "Boxes: cat: (245, 176, 345, 336), cat: [1, 2, 3, 4].",
        "- **Cat (left)**: (245, 176, 345, 336)\r\n- **Cat (right)**: (1, 2, 3, 4)",
    ],
)
def test_every_form_of_reply_gives_the_same_boxes(reply):
    assert read_reply(reply).objects == CATS


@pytest.mark.parametrize("example", json.loads((DATA / "benchmarks/chat_exemplars.json").read_text()))
def test_real_replies(example):
    assert read_reply(example["reply"]).objects == [(label.lower(), tuple(box)) for label, box in example["objects"]]


@pytest.mark.parametrize(
    ("label", "phrase"), [("teddy_bear", "teddy bear"), (" fork_1", "fork"), ("T-shirt", "t-shirt"), ("R2D2", "r2d2")]
)
def test_labels_become_phrases(label, phrase):
    assert as_phrase(label) == phrase


@pytest.mark.parametrize(
    "reply",
    ["", "I cannot help with that.", OURS[:-30], f"<think>perhaps {OURS}", '{"error": "x"', "__import__('os').abort()"],
)
def test_a_reply_with_no_whole_layout_is_a_fault(reply):
    with pytest.raises(Fault):
        read_reply(reply)


@given(st.text('{}[]():;,"1 cat\n') | json_values.map(lambda value: json.dumps({"objects": value, "relations": value})))
def test_any_reply_is_a_draft_or_a_fault(reply):
    try:
        draft = read_reply(reply)
    except Fault:
        return
    assert all(label and all(isinstance(corner, float) for corner in box) for label, box in draft.objects)


wild_boxes = st.tuples(*[st.integers(-200, 900).map(lambda corner: corner / 512)] * 4)


@given(st.lists(wild_boxes, min_size=1, max_size=5), st.data())
def test_repair_makes_any_layout_valid_and_any_order_true(layout, data):
    """Relations that follow one order on each axis can always hold."""
    relations = []
    for kind in ("left of", "below", "larger than"):
        pairs = list(itertools.combinations(data.draw(st.permutations(range(len(layout)))), 2))
        relations += [
            Relation(a, kind, b, data.draw(st.booleans())) for a, b in pairs if data.draw(st.integers(0, 3)) == 0
        ]
    repaired = repair(layout, relations)
    assert all(map(is_valid, repaired))
    assert all(relation.holds(repaired) for relation in relations)
    assert repair(repaired, relations) == repaired


@given(boxes, boxes, wild_boxes, st.sampled_from(get_args(RelationKind)))
def test_what_needs_no_repair_is_not_touched(a, b, stray, kind):
    relations = [relation for relation in [Relation(0, kind, 1)] if relation.holds([a, b])]
    assert repair([a, b, stray], relations)[:2] == [a, b]


def test_the_movement_is_the_smallest():
    assert repair([(0.8, 0.1, 1.2, 0.3)]) == [(0.6, 0.1, 1.0, 0.3)]
    cat, dog = (0.5, 0.1, 0.7, 0.3), (0.4, 0.6, 0.6, 0.8)
    assert repair([cat, dog], [Relation(0, "left of", 1)], fixed=[1]) == [(0.3, 0.1, 0.5, 0.3), dog]
    larger, _ = repair([cat, dog], [Relation(0, "larger than", 1)], fixed=[1])
    assert area(larger) == pytest.approx(1.3 * area(dog), rel=1e-3)


@pytest.mark.parametrize("kind", get_args(RelationKind))
def test_contradictions_cannot_be_repaired(kind):
    assert (
        repair([(0, 0, 0.5, 0.5), (0.2, 0.2, 0.9, 0.9)], [Relation(0, kind, 1, True), Relation(1, kind, 0, True)])
        is None
    )


@pytest.mark.parametrize(
    ("text", "rest", "unwanted"),
    [
        ("a park without any dogs at dusk", "a park at dusk", ["dogs"]),
        ("a street with no cars or buses.", "a street.", ["cars", "buses"]),
        ("Without any dogs", "", ["dogs"]),
        ("no dogs", "", ["dogs"]),
        ("no parking sign on a street", "no parking sign on a street", []),
        ("a nose and a notebook", "a nose and a notebook", []),
    ],
)
def test_negations(text, rest, unwanted):
    assert split_negations(text) == (rest, unwanted)


def test_only_clear_numbers_are_taken_from_the_prompt():
    prompt = "Four red apples, 2 knives, two dog bowls, a 3 year old boy and three bags of chips"
    assert stated_counts(prompt, ["apple", "knife", "dog", "boy", "chips", "pear"]) == {"apple": 4, "knife": 2}


@pytest.mark.parametrize(
    ("phrase", "count", "prompt"),
    [
        ("cat", 0, "two dogs on a sofa"),
        ("dog", 0, "a big cat on a sofa"),
        ("dog", 1, "a big cat and a dog on a sofa"),
        ("puppy", 2, "a big cat and two dogs on a sofa, two puppies"),
    ],
)
def test_recounting(phrase, count, prompt):
    assert recount("a big cat and two dogs on a sofa", phrase, count) == prompt
