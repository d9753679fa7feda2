"""Weights, chunks and embeddings give the states that docs/prompts.md states."""

import families
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from support import DATA, KITE, gap, latents, levels_apart, load

from reground import InputError, ModelError, Scene
from reground.backbones.unet.text import TextEncoder, TwinTextEncoder
from reground.spec.prompts import escape

WORDS = KITE.replace(regions=())


@pytest.fixture(scope="module")
def text(gligen):
    return gligen.model.text


@pytest.fixture(scope="module")
def sdxl(tmp_path_factory):
    return (peer := families.sdxl()), families.saved(peer, tmp_path_factory.mktemp("sdxl"))


def alone(text, words):
    """By transformers, with no syntax."""
    ids = text.tokenizer(words, padding="max_length", max_length=77, return_tensors="pt").input_ids
    return text.encoder(ids).last_hidden_state[0]


def test_a_weight_moves_a_state_from_the_empty_prompts(text):
    expected, empty = alone(text, "a red kite on the beach"), alone(text, "")
    for position, weight in {2: 1.5, 3: 1.1, 6: 1 / 1.1}.items():
        expected[position] = empty[position] + weight * (expected[position] - empty[position])
    assert gap(text.prompts(["a (red:1.5) (kite) on the [beach]"])[0], expected) < 1e-5
    assert gap(alone(text, "a red kite on the beach"), expected) > 0.01


def test_a_weight_of_one_changes_nothing(gligen):
    marked = KITE.replace(
        prompt="a (red kite:1) on the beach",
        negative_prompt="(tree:1.0)",
        regions=[KITE.regions[0].replace(phrase="(red:1) kite")],
    )
    assert torch.equal(latents(gligen, marked), latents(gligen, KITE))


@given(st.lists(st.sampled_from([*"()[]\\:,.' s1", "BREAK", "embedding:", "cat", ":1.2)"]), max_size=12).map("".join))
def test_escaped_text_has_the_tokens_of_the_text(text, words):
    assert [token.id for token in text.chunks(escape(words))[0]] == text.tokenizer(words).input_ids[1:-1]


def test_chunks_are_encoded_alone_and_joined(text):
    encoded = text.encode(["cat " * 75 + "(dog:0) BREAK tree", "cat " * 75], ["kite"])
    second = alone(text, "dog")
    second[1] = alone(text, "")[1]
    assert list(encoded.lengths) == [231, 77, 77]
    assert gap(encoded.states[0], torch.cat([alone(text, "cat " * 75), second, alone(text, "tree")])) < 1e-5
    assert gap(encoded.states[2, :77], alone(text, "kite")) < 1e-5


def test_a_word_is_not_split_between_chunks_unless_it_must_be(text):
    assert [*map(len, text.chunks("cat " * 73 + "zqx"))] == [73, 3]
    assert [*map(len, text.chunks("z" * 80))] == [75, 5]
    assert [*map(len, text.chunks("BREAK cat BREAK BREAK"))] == [1]


def test_spans_point_into_the_prompt_as_it_was_written(text):
    prompt = r"(red:1.2) \(cat BREAK [dog]"
    found = {position: prompt[slice(*span)] for position, span in enumerate(text.spans(prompt)) if span != (0, 0)}
    assert found == {1: "red", 2: "(", 3: "cat", 78: "dog"}
    assert text.softmax_positions(prompt) == [*range(1, 76), *range(78, 153)]


@pytest.mark.parametrize("field", ["prompt", "negative_prompt"])
def test_the_last_word_of_200_tokens_changes_the_picture(gligen, field):
    images = [
        gligen(WORDS.replace(**{field: "a cat " * 100 + word}), steps=2, seed=0).image for word in ("dog", "sofa")
    ]
    assert levels_apart(*images) > 2


def test_a_phrases_feature_follows_its_weights_and_every_chunk(text):
    whole, cat, empty, dog = text.phrases(["red cat", "cat", "", "dog"])
    features = text.phrases(["(red cat:1.5)", "(red:1.5) cat", "red cat BREAK dog"])
    assert gap(features, torch.stack([empty.lerp(whole, 1.5), cat.lerp(whole, 1.5), (whole + dog) / 2])) < 1e-5


@torch.no_grad()
def test_sdxl_weights_both_encoders_and_summarises_the_first_chunk(sdxl):
    peer = sdxl[0]
    second = TextEncoder(peer.tokenizer_2, peer.text_encoder_2)
    twin = TwinTextEncoder(peer.tokenizer, peer.text_encoder, second=second, zeros_for_no_negative=True)
    (states, _, summary, _), (empty, *_), (tree, *_) = map(peer.encode_prompt, ["red kite", "", "tree"])
    states[0, 1] = empty[0, 1].lerp(states[0, 1], 1.4)
    encoded = twin.encode(["(red:1.4) kite BREAK tree"])
    assert gap(encoded.states, torch.cat([states, tree], 1)) < 1e-5
    assert gap(encoded.summaries, summary) < 1e-5
    assert twin.softmax_positions("red kite BREAK tree") == [1, 2, 78]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("cat " * 1201, "1201 tokens in 17 chunks.*at most 16 chunks of 75"),
        ("(" * 33 + "cat" + ")" * 33, "nested"),
        ("a cat, embedding:ink", 'embedding "ink", which is not loaded'),
    ],
    ids=["tokens", "nesting", "embedding"],
)
def test_what_cannot_be_read_is_refused(gligen, prompt, message):
    with pytest.raises(InputError, match=message):
        gligen(Scene(prompt=prompt))


def test_prompt_editing_is_warned_of(gligen):
    assert '"[cat:dog:0.5]" is read as words' in gligen(Scene(prompt="a [cat:dog:0.5]"), steps=1).warnings[0]


def vectors_of(words, tokenizer, encoder):
    return encoder.get_input_embeddings().weight[tokenizer(words).input_ids[1:-1]].detach().clone()


@pytest.mark.parametrize("form", ["pt", "first pt", "safetensors", "diffusers", "folder", "bundle"])
def test_an_embedding_stands_for_its_vectors(plain, tmp_path, form):
    vectors, path = vectors_of("red kite", plain.model.text.tokenizer, plain.model.text.encoder), tmp_path / "Toy-1.pt"
    options, prompt = {}, "a (toy-1:1.3) on the beach, embedding:Toy-1.pt"
    if form.endswith("pt"):
        parameters = (torch.nn.ParameterDict if form == "first pt" else dict)({"*": torch.nn.Parameter(vectors)})
        torch.save({"string_to_token": {"*": torch.tensor(265)}, "string_to_param": parameters, "step": 9}, path)
    elif form == "safetensors":
        save_file({"emb_params": vectors}, path := path.with_suffix(".safetensors"))
    elif form == "bundle":
        lora = {"lora_unet_conv_in.lora_down.weight": torch.ones(1, 4, 3, 3)}
        lora["lora_unet_conv_in.lora_up.weight"] = torch.zeros(plain.model.unet.module.conv_in.out_channels, 1, 1, 1)
        save_file(lora | {"bundle_emb.Toy-1.string_to_param.*": vectors}, tmp_path / "lora.safetensors")
        options = {"lora": tmp_path / "lora.safetensors"}
    else:
        (path := tmp_path / "toy-1").mkdir()
        torch.save({"<toy>": vectors}, path / "learned_embeds.bin")
        if form == "diffusers":
            path, prompt = path / "learned_embeds.bin", "a (<toy>:1.3) on the beach, toy-1"
    pipeline = load(DATA / "sd-2023", **options or {"embedding": path})
    expected = plain.model.text.prompts(["a (red kite:1.3) on the beach, red kite"])
    assert torch.equal(pipeline.model.text.prompts([prompt]), expected)
    assert pipeline.prepare(Scene(prompt=prompt), plain.model.defaults.settings).warnings == ()
    assert torch.equal(pipeline.model.text.prompts(["toy-10"]), plain.model.text.prompts(["toy-10"]))


def test_an_sdxl_embedding_reaches_both_encoders(sdxl, tmp_path):
    peer, path = sdxl[0], tmp_path / "toy.safetensors"
    first = {"clip_l": vectors_of("red kite", peer.tokenizer, peer.text_encoder)}
    save_file(first | {"clip_g": vectors_of("red kite", peer.tokenizer_2, peer.text_encoder_2)}, path)
    pipeline = load(sdxl[1], embedding=path)
    assert torch.equal(latents(pipeline, WORDS.replace(prompt="a toy on the beach")), latents(pipeline, WORDS))
    assert "Put its word in a prompt: toy" in pipeline(WORDS, steps=1).warnings[0]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"clip_l": torch.ones(2, 768), "clip_g": torch.ones(2, 1280)}, "toy is for SDXL, and the model is .*width 16"),
        ({"emb_params": torch.ones(0, 16)}, "no list of vectors"),
        ({"a.lora_up.weight": torch.ones(1), "a.lora_down.weight": torch.ones(1)}, "not a textual inversion"),
    ],
)
def test_a_file_that_is_no_embedding_for_the_model_is_named(tmp_path, tensors, message):
    save_file(tensors, tmp_path / "toy.safetensors")
    with pytest.raises(ModelError, match=message):
        load(DATA / "sd-2023", embedding=tmp_path / "toy.safetensors")
