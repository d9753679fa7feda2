"""Who attends to whom under EliGen's mask, `bind` and `regional`."""

import math

import pytest
import torch
from diffusers import attention_backend
from flux_families import loaded, with_adapter
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import gap, latents

from reground import InputError, Region, Scene, Settings
from reground.backbones.flux import attention, masks
from reground.backbones.protocol import Step

CPU = torch.device("cpu")
GRID = (6, 8)
SIZE = {"width": 32, "height": 24}
LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 1, 0.5)
PETS = Scene(prompt="a cat and a dog", regions=[Region(phrase="cat", box=LEFT), Region(phrase="dog", box=RIGHT)])
IN_RIGHT = torch.zeros(GRID, dtype=torch.bool).index_put_(
    (torch.arange(3)[:, None], torch.arange(4, 8)), torch.tensor(True)
)


def first_block(pipeline, scene, change=None, **options):
    """The image tokens after one block. `change` alters the text's states as that block gets them."""
    job = pipeline.prepare(scene, Settings(cfg=1, pad_phrases=False, **SIZE, **options))
    module, outputs = pipeline.model.transformer.module, []
    with (
        torch.no_grad(),
        module.context_embedder.register_forward_hook(lambda _, __, states: change and change(states)),
        module.transformer_blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output[1])),
    ):
        noise = torch.randn(1, 16, *GRID, generator=torch.Generator().manual_seed(0))
        pipeline.model.condition([job.conditioning], job.settings).predict(noise, Step(0, 4, gate=1))
    return outputs[0][0].unflatten(0, GRID)


def changed(before, after):
    return (before != after).any(-1)


@pytest.mark.parametrize("family", ["klein", "flux1-dev"])
@pytest.mark.parametrize(("load", "methods"), [(with_adapter, []), (loaded, ["regional"])])
def test_a_phrase_reaches_only_its_region(family, load, methods):
    other = PETS.replace(regions=[PETS.regions[0], Region(phrase="owl", box=RIGHT)])
    before, after = (first_block(load(family), scene, methods=methods) for scene in (PETS, other))
    assert changed(before, after).equal(IN_RIGHT)


@pytest.mark.parametrize("family", ["klein", "flux1-dev"])
def test_under_bind_a_word_reaches_only_its_region(family):
    start = PETS.prompt.index("dog")
    dog = [at for at, span in enumerate(loaded(family).model.spans(PETS.prompt)) if span[0] >= start]

    def change(states):
        return states.index_fill(1, torch.tensor(dog), 1.0).index_fill(2, torch.tensor(0), 0.0)

    def control(states):
        return states.index_fill(2, torch.tensor(0), 0.0)

    assert len(dog) == 3
    assert changed(*(first_block(loaded(family), PETS, edit) for edit in (control, change))).equal(IN_RIGHT)


def test_a_nearer_layer_hides_the_phrase_of_a_farther_one():
    def scene(phrase):
        regions = [Region(phrase=phrase, box=(0, 0, 1, 1)), Region(phrase="dog", box=RIGHT, layer=1)]
        return Scene(prompt="a cat, an owl and a dog", regions=regions)

    def outputs(**options):
        # Without its words, bind would also treat the two prompts differently.
        return (first_block(with_adapter("klein"), scene(phrase), **options) for phrase in ("big cat", "old cat"))

    assert changed(*outputs()).equal(~IN_RIGHT)
    assert changed(*outputs(methods=[])).all()


def test_the_adapter_draws_as_diffusers_transformer_does_under_eligens_dense_mask():
    model, noise = with_adapter("flux1-dev").model, torch.randn(1, 16, *GRID)
    job = with_adapter("flux1-dev").prepare(PETS, Settings(**SIZE))
    assert job.settings.pad_phrases
    texts = [model.text.prompt(text) for text in ("cat", "dog", PETS.prompt)]
    regions = [(torch.arange(8) < 4).expand(GRID), IN_RIGHT, torch.ones(GRID, dtype=torch.bool)]
    mask = torch.block_diag(*[torch.ones(512, 512)] * 3, torch.ones(48, 48)).bool()
    mask[:1536, 1536:] = torch.stack(regions).flatten(1).repeat_interleave(512, 0)
    with torch.no_grad():
        expected = model.transformer.module(
            noise.flatten(2).mT,
            torch.cat([text.states for text in texts])[None],
            texts[2].pooled[None],
            torch.ones(1),
            model.transformer.family.image_ids(GRID),
            torch.zeros(1536, 3),
            torch.tensor([3.5]),
            {"attention_mask": (mask | mask.T)[None, None]},
        ).sample
        ours = model.condition([job.conditioning], job.settings).predict(noise, Step(0, 4, gate=1))
    assert gap(ours.flatten(2).mT, expected) < 1e-4


def biases(cells, keys):
    row = st.lists(st.sampled_from([0.0, 0.0, 1.5, -math.inf]), min_size=keys, max_size=keys)
    return st.lists(row, min_size=cells, max_size=cells).map(lambda rows: torch.tensor(rows).reshape(cells, keys))


@settings(max_examples=30)
@given(biases(5, 3), biases(5, 2), st.sampled_from([0, 2]).flatmap(lambda keys: biases(5, keys)))
def test_split_queries_equal_the_dense_mask(to_prompt, to_phrases, to_regional):
    lengths = [2, 1, 3, 1][: 2 + to_regional.shape[1]]
    pattern = masks.with_texts(masks.pattern(to_prompt, to_phrases, to_regional, 0.7), [*lengths, 3], [3] * 6)
    parts, results = torch.randn(3, 1, 2, len(pattern.kinds), 4, generator=torch.Generator().manual_seed(0)), []
    for least in (0, math.inf):
        with pytest.MonkeyPatch.context() as patch, torch.no_grad():
            patch.setattr(attention, "LEAST_SPLIT_TOKENS", least)
            mask = attention.attention_mask([pattern], CPU, torch.float32)
        assert least or mask.attend.func is attention._attend_split
        inputs = dict(zip(("query", "key", "value"), parts, strict=True))
        results.append(torch.nn.functional.scaled_dot_product_attention(**inputs, attn_mask=mask))
    torch.testing.assert_close(*results)


def test_regional_blends_a_region_alone_with_ordinary_attention():
    inside = torch.tensor([[1.0, 0], [1, 0], [0, 1]]).log()
    pattern = masks.pattern(torch.zeros(3, 1), torch.zeros(3, 0), inside, 0.7)
    mask = attention.attention_mask([masks.with_texts(pattern, [1, 1, 1], [1, 1, 1])], CPU, torch.float32)
    # With equal logits and one-hot values, the output is the attention. Tokens: two phrases, the prompt, three cells.
    weights = mask.attend(torch.zeros(1, 1, 6, 6), torch.zeros(1, 1, 6, 6), torch.eye(6)[None, None])[0, 0]
    alone, ordinary = torch.tensor([1, 0, 0, 1, 1, 0]) / 3, torch.tensor([0, 0, 1, 1, 1, 1]) / 4
    torch.testing.assert_close(weights[[0, 2, 3]], torch.stack([alone, ordinary, 0.7 * alone + 0.3 * ordinary]))


def test_regional_ends_at_a_noise_level_whatever_the_steps():
    def run(method):
        return latents(loaded("klein"), PETS, methods=[method], steps=4, **SIZE)

    sigmas = loaded("klein").model.sigmas(4, GRID)
    assert run(f"regional:until={sigmas[2] + 0.01}").equal(run(f"regional:until={sigmas[1] - 0.01}"))
    assert gap(run(f"regional:until={sigmas[2] + 0.01}"), run(f"regional:until={sigmas[2] - 0.01}")) > 1e-3


@pytest.mark.parametrize("methods", [[], ["bind"], ["regional"]])
def test_an_image_does_not_depend_on_the_phrases_in_its_batch(methods):
    scenes = [PETS, Scene(prompt="sky"), Scene(prompt="a tall tree", regions=[Region(phrase="tall tree", box=LEFT)])]
    options = {"methods": methods, "steps": 2, "cfg": 2, "pad_phrases": False, **SIZE}
    together = latents(with_adapter("klein"), *scenes, **options)
    for seed, scene in enumerate(scenes):
        assert gap(together[seed], latents(with_adapter("klein"), scene, seed=seed, **options)[0]) < 1e-4


def test_a_region_covers_the_cells_that_hold_any_of_its_points():
    wedge = Image.new("L", (8, 8))
    wedge.paste(255, (0, 6, 3, 8))
    regions = [Region(phrase="a", box=(0.3, 0.1, 0.51, 0.24)), Region(phrase="b", box=(0.9, 0.9, 0.91, 0.91))]
    cells = masks.region_bias(Scene(prompt="", regions=[*regions, Region(phrase="c", mask=wedge)]), (4, 4)).T == 0
    assert [row.nonzero()[:, 0].tolist() for row in cells] == [[1, 2], [15], [12, 13]]


@pytest.mark.parametrize("family", ["klein", "flux1-dev", "flux3"])
def test_no_family_ignores_a_box_by_default(family):
    moved = PETS.replace(regions=[PETS.regions[0], Region(phrase="dog", box=(0.5, 0.5, 1, 1))])
    assert gap(*(latents(loaded(family), scene, steps=1, **SIZE) for scene in (PETS, moved))) > 1e-3


def test_a_back_end_that_would_lose_the_mask_is_refused():
    with attention_backend("_native_flash"):
        loaded("klein").prepare(Scene(prompt="sky"), Settings())
        with pytest.raises(InputError, match=r"back end _native_flash .* one of: native"):
            loaded("klein").prepare(PETS, Settings())


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("klein", {"methods": ["refocus"]}, "refocus does not work"),
        ("klein", {"methods": ["dense-diffusion"]}, "dense-diffusion does not work"),
        ("klein", {"methods": []}, "would be ignored"),
        ("flux3", {"methods": ["bind"]}, "bind does not work"),
        ("klein", {"wiring": "parallel"}, "no parallel wiring"),
        ("klein", {"sampler": "ddim"}, "ddim is for U-Nets"),
        ("flux1-dev", {"width": 34}, "width is 34, but this model makes multiples of 4"),
    ],
)
def test_what_a_transformer_cannot_do_is_refused(family, options, message):
    with pytest.raises(InputError, match=message):
        loaded(family).prepare(PETS, Settings(**options))
