import pytest
from hypothesis import given
from hypothesis import strategies as st

from reground.errors import InputError
from reground.spec.prompts import blank, escape, has_syntax, named_embeddings, parse, plain, prompt_editing, unweighted

PIECES = ["(", ")", "[", "]", "\\", ":", ":1.2)", ":0)", "BREAK", "embedding:", " ", ",", "cat", "é", "7"]
prompts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


def weighted(text):
    return [[(run.text.strip(), round(run.weight, 3)) for run in part if run.text.strip()] for part in parse(text)]


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("a (cat)", [("a", 1), ("cat", 1.1)]),
        ("((cat)), [dog]", [("cat", 1.21), (",", 1), ("dog", 0.909)]),
        ("(masterpiece:1.2)", [("masterpiece", 1.2)]),
        ("(cat : .5 )(dog:-1)(owl:0)", [("cat", 0.5), ("dog", -1), ("owl", 0)]),
        ("(a (red:1.5) cat:1.2)", [("a", 1.2), ("red", 1.8), ("cat", 1.2)]),
        ("a (cat:1), dog", [("a cat, dog", 1)]),
        ("(best)(quality)", [("best quality", 1.1)]),
        ("(note: a cat)", [("note: a cat", 1.1)]),
        (r"saber \(fate\) \\ \m/ \BREAK", [(r"saber (fate) \ \m/ BREAK", 1)]),
        (r"(saber \(fate\):1.3)", [("saber (fate)", 1.3)]),
        ("smile :) 16:9) [a (b", [("smile :) 16:9) [a (b", 1)]),
        ("((cat)", [("(", 1), ("cat", 1.1)]),
        ("a break, BREAKFAST", [("a break, BREAKFAST", 1)]),
        ("(embedding:ink:1.2), (embedding:1.5)", [("ink", 1.2), (",", 1), ("embedding", 1.5)]),
    ],
)
def test_weights(text, runs):
    assert weighted(text) == [runs]


def test_break_starts_a_part_and_a_weight_reaches_over_it():
    assert weighted("a (cat BREAK dog:2) too") == [[("a", 1), ("cat", 2)], [("dog", 2), ("too", 1)]]


def test_the_words_alone_and_in_their_places():
    text = r"a (red:1.2) [cat], BREAK dog \(toy\)"
    assert plain(text) == "a red cat, dog (toy)"
    assert blank(text) == "a  red       cat ,       dog  (toy )"
    assert (has_syntax(text), has_syntax(r"dog \(toy\) :)")) == (True, False)


def test_embeddings_and_prompt_editing_are_found():
    assert named_embeddings(r"(embedding:bad-hands-5.pt:1.2),embedding:ink \embedding:no") == ["bad-hands-5.pt", "ink"]
    for editing in ("[cat:dog:0.5]", "[cat|dog]", "[cat::10]"):
        assert prompt_editing(f"a [small] {editing}") == editing
    assert prompt_editing(r"[(cat:0.5)] \[cat|dog\]") is None


@given(prompts)
def test_escaped_text_is_read_as_it_stands(text):
    assert not has_syntax(escape(text))
    assert [[(run.text, run.weight) for run in part] for part in parse(escape(text))] == [[(text, 1)] * bool(text)]


@given(prompts)
def test_every_character_knows_where_it_was_written(text):
    runs = [run for part in parse(text) for run in part]
    assert len(blank(text)) == len(text)
    assert "".join(run.text for run in runs) == unweighted(text).text
    for run in runs:
        assert all(read in (text[offset], " ") for read, offset in zip(run.text, run.offsets, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [("(" * 4000 + "cat" + ")" * 4000, "more than 32 deep"), ("a party (year:2024)", "weight of 2024")],
    ids=["nesting", "weight"],
)
def test_text_past_a_limit_is_refused(text, message):
    with pytest.raises(InputError, match=f"The prompt has .*{message}") as refusal:
        parse(text, "The prompt", "prompt")
    assert refusal.value.field == "prompt"
    assert parse(escape(text))
