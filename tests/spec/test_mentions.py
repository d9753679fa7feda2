import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from strategies import boxes

from reground import Region, Scene, Settings
from reground.methods import Area
from reground.spec.mentions import complete, locate, noun_phrases, total


@pytest.mark.parametrize(
    ("prompt", "marked"),
    [
        ("cattle and a cat", {"cat": "cattle and a [cat]"}),
        ("Sofa,CAT, dog.", {"cat": "Sofa,[CAT], dog.", "Dog": "Sofa,CAT, [dog]."}),
        ("three cats", {"cat": "three [cats]"}),
        ("a cat", {"cats": "a [cat]"}),
        ("two people, puppies and knives", {"person": "two [people], puppies and knives"}),
        ("puppies, knives, buses", {"puppy": "[puppies], knives, buses", "knife": "puppies, [knives], buses"}),
        ("he cares", {"car": "he cares"}),
        ("the cat's hat", {"the cat": "the [cat]'s hat"}),
        ("a cat and a cat", {"cat": "a [cat] and a [cat]"}),
        ("a black cat and a cat", {"cat": "a black cat and a [cat]", "black cat": "a [black cat] and a cat"}),
        ("a man in a hat", {"hat": "a man in a [hat]", "man in a hat": "a [man in a hat]"}),
        ("a cat and a dog", {"a big dog": "a cat and a [dog]"}),
        ("a red kite", {"blue kite": "a red kite", "red kite": "a [red kite]"}),
        ("a teddy-bear", {"teddy bear": "a [teddy-bear]"}),
        ("un Café", {"café": "un [Café]", "☕": "un Café"}),
    ],
)
def test_phrases_are_found_as_people_write_them(prompt, marked):
    for phrase, mentions in locate(prompt, list(marked)).items():
        text = prompt
        for start, end in reversed([mention.span for mention in mentions]):
            text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
        assert text == marked[phrase]


@pytest.mark.parametrize(
    ("prompt", "phrases", "noun_phrase", "count"),
    [
        ("an old grey cat", "cat", "old grey cat", 1),
        ("An orange and white cat", "cat", "orange and white cat", 1),
        ("an orange and ripe bananas", "banana|orange", "ripe bananas", None),
        ("a dog and grey cats", "cat", "grey cats", None),
        ("two red circles on sand", "red circle", "red circles", 2),
        ("12 sleeping cats", "cat", "sleeping cats", 12),
        ("two cats", "two cats", "cats", 2),
        ("two big, fluffy cats", "cat", "fluffy cats", 2),
        ("sunset, grey cat", "cat", "grey cat", 1),
        ("a sofa with soft cushions", "cushion", "soft cushions", None),
        ("a girl eating hot pizza", "pizza", "hot pizza", 1),
        ("a dog sniffs wild flowers", "flower", "wild flowers", None),
        ("two dogs chase stray cats", "cat", "stray cats", None),
        ("a girl's straw hat", "hat", "straw hat", 1),
        ("a red dog bowl", "bowl|dog", "bowl", 1),
        ("two dog bowls", "dog", "dog", 1),
        ("a red sports car", "car", "red sports car", 1),
        ("a 3 year old boy", "boy", "year old boy", 1),
        ("two three-legged cats", "cat", "three-legged cats", 2),
        ("three men in hats", "man in hats", "men in hats", 3),
        ("a man in boots", "man in boots", "man in boots", 1),
        ("some cats", "cat", "cats", None),
        ("a few cats", "cat", "cats", None),
        ("a pair of cats", "cat", "cats", 2),
        ("a flock of sheep", "sheep", "sheep", None),
        ("a sheep", "sheep", "sheep", 1),
        ("the bus", "bus", "bus", 1),
        ("two old (grey:1.2) cats", "(cat:0.9)", "old (grey:1.2) cats", 2),
    ],
)
def test_a_mention_has_its_modifiers_and_its_count(prompt, phrases, noun_phrase, count):
    [mention], *_ = locate(prompt, phrases.split("|")).values()
    assert (prompt[slice(*mention.noun_phrase)], mention.count) == (noun_phrase, count)


@pytest.mark.parametrize(
    ("prompt", "count"),
    [
        ("a cat and two cats", 3),
        ("two cats. The cats sleep", 2),
        ("a cat and the black cat", 2),
        ("a cat, cats", None),
        ("a cat on a sofa, cat, 4k", 1),
    ],
)
def test_mentions_add_up_unless_they_refer_back(prompt, count):
    assert total(locate(prompt, ["cat"])["cat"]) == count


def test_a_match_by_the_last_word_says_so():
    found = locate("two circles and a red square", ["red circle", "blue circle", "red square"])
    assert [(mention.whole, mention.count) for [mention] in found.values()] == [(False, 2), (False, 2), (True, 1)]


words = st.lists(st.sampled_from(["a", "the", "cat", "cats", "Red", "dog", ",", ".", "☕", "ß"]), max_size=5).map(
    " ".join
)


@given(words, st.lists(words.filter(str.strip), max_size=4))
def test_a_completed_prompt_has_every_phrase(prompt, phrases):
    completed, appended = complete(prompt, phrases)
    assert all(locate(completed, phrases).values())
    assert bool(appended) == (completed != prompt)


pieces = st.sampled_from(["a", "the", "two", "12", "of", "and", "in", "old", "cat", "cats", "sleeping", *",-'():☕İ"])
texts = st.lists(pieces, max_size=8).map(" ".join) | st.lists(pieces, max_size=4).map("".join)


@given(texts, st.lists(texts.filter(str.strip), max_size=3))
def test_a_noun_phrase_ends_with_its_mention_and_adds_no_comma(prompt, phrases):
    for mention in [*noun_phrases(prompt), *(at for found in locate(prompt, phrases).values() for at in found)]:
        assert mention.noun_phrase[0] < mention.noun_phrase[1] == mention.span[1]
        assert "," not in prompt[mention.noun_phrase[0] : mention.span[0]]


def test_a_phrase_with_brackets_in_a_word_is_appended_once():
    assert complete("a sofa", ["cat(s)", "☕(☕)"]) == ("a sofa, cat(s), ☕(☕)", ["cat(s)", "☕(☕)"])


def test_groups_have_the_tokens_of_their_words(gligen):
    phrases = ["cat", "zebra", "Cat", "a big dog", "bird"]
    scene = Scene(prompt="Zebra, two cats and a dog.", regions=[Region(phrase=p, box=(0, 0, 1, 1)) for p in phrases])
    job, tokenizer = gligen.prepare(scene, Settings(methods=["refocus"])), gligen.model.text.tokenizer
    ids = tokenizer(job.model_scene.prompt).input_ids
    found = {tokenizer.decode([ids[at] for at in g.tokens]): [area.slot for area in g.areas] for g in job.layout.groups}
    assert found == {"cats": [0, 2], "zebra": [1], "dog": [3], "bird": [4]}
    assert len(job.layout.groups[1].tokens) > 1
    assert job.model_scene.prompt == "Zebra, two cats and a dog, bird"
    assert ['"bird"' in warning and "appended" in warning for warning in job.warnings] == [True]
    assert gligen.prepare(scene, Settings()).model_scene.prompt == scene.prompt


@given(boxes, st.integers(1, 24), st.integers(1, 24))
def test_a_box_covers_at_least_one_cell_and_no_cell_far_from_it(box, rows, columns):
    y, x = Area(box).cells((rows, columns)).nonzero().T
    assert len(y)
    assert (
        (x + 1 >= box[0] * columns) & (x <= box[2] * columns) & (y + 1 >= box[1] * rows) & (y <= box[3] * rows)
    ).all()


def test_a_mask_covers_the_cells_that_it_half_fills_or_else_its_fullest():
    def cells(*patches):
        image = Image.new("1", (40, 20))
        for patch in patches:
            image.paste(1, patch)
        return Area((0, 0, 1, 1), mask=Region(phrase="x", mask=image).mask).cells((2, 4))

    assert torch.equal(cells((0, 0, 16, 10), (30, 10, 34, 20)), torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0]]).bool())
    assert cells((31, 11, 33, 13)).nonzero().tolist() == [[1, 3]]
