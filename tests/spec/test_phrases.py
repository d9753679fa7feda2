import subprocess
import sys

import pytest
from coco_names import COCO_NAMES

from reground.spec.mentions import locate
from reground.spec.phrases import class_of, counted, is_a


@pytest.mark.parametrize(
    "template",
    [
        "{}",
        "The {}.",
        "a {} in a room",
        "a big {} on a bench",
        "an orange and white {}",
        "a small, dirty {} next to a dog",
        "the gleaming Italian {} placed under a clock",
        "an old {} standing in a field",
        "a {} holding a pizza",
        "a {} facing the camera",
        "a {} with a tie",
        "a child's {}",
        "the worn-out {}, close up",
    ],
)
def test_every_coco_class_is_read_inside_an_ordinary_phrase(template):
    assert len(COCO_NAMES) == 80
    assert [class_of(template.format(name), COCO_NAMES) for name in COCO_NAMES] == COCO_NAMES


@pytest.mark.parametrize(
    ("phrase", "name"),
    [
        ("a dog bowl", "bowl"),
        ("a dog eating pizza", "dog"),
        ("a cat sleeping", "cat"),
        ("a sleeping cat", "cat"),
        ("a dog barks at a cat", "dog"),
        ("a slice of pizza", "pizza"),
        ("a cup of orange juice", "cup"),
        ("an orange and a banana", "orange"),
        ("a built-in oven", "oven"),
        ("two women", "person"),
        ("a baby elephant", "elephant"),
        ("a bus stop", None),
        ("a sea horse", None),
        ("☕", None),
    ],
)
def test_the_class_is_that_of_the_main_noun(phrase, name):
    assert class_of(phrase, COCO_NAMES) == name


def test_a_compound_is_not_a_kind_of_its_last_word():
    assert [class_of(phrase, ["dog", "bear"]) for phrase in ("two hot dogs", "a brown teddy bear")] == [None, None]
    assert (is_a("hot dog", "dog"), is_a("a big hot dog", "hot dog"), is_a("guide dog", "dog")) == (False, True, True)


@pytest.mark.parametrize(
    ("phrases", "text"),
    [
        (["wolf", "tomato"] * 2 + ["unicorn"], "two wolves, two tomatoes and a unicorn"),
        (["hour hand", "an owl", "scissors"], "an hour hand, an owl and scissors"),
        (["TV", "Puppy", "man in a hat"] * 2, "two TVs, two Puppies and two men in a hat"),
        (["slice of pizza", "red cross", "skis"] * 3, "three slices of pizza, three red crosses and three skis"),
        (["☕"] * 11, "11 ☕"),
    ],
)
def test_things_are_counted_in_good_english(phrases, text):
    assert counted(phrases) == text


def test_what_is_written_is_read_back():
    for name in (*COCO_NAMES, "wolf", "tomato", "policeman", "goose", "cactus", "iris", "die", "shelf"):
        [mention] = locate(counted([name] * 3), [name])[name]
        assert (name, mention.whole, mention.count) == (name, True, 3)


def test_reading_a_prompt_does_not_import_inflect():
    code = (
        "import sys, reground.cli; from reground.spec import mentions, phrases; mentions.locate('two cats', ['cat']);"
        "phrases.class_of('cats', ['cat']); assert 'inflect' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
