import itertools
from typing import get_args

import pytest
import torch
from support import DATA, KITE, PETS, ROUNDING, gap, latents, levels_apart, load

from reground import InputError, Pipeline, Region, SamplingError, Scene, Settings
from reground.backbones.unet.network import UNet
from reground.backbones.unet.samplers import DiffusionSampler
from reground.engine.noise import noises
from reground.spec.settings import SamplerName

SAMPLERS = get_args(SamplerName)


@pytest.fixture
def passes(monkeypatch):
    """The context of each pass through the U-Net."""
    seen, call = [], UNet.__call__
    monkeypatch.setattr(
        UNet, "__call__", lambda self, z, t, context, *rest: seen.append(context) or call(self, z, t, context, *rest)
    )
    return seen


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_oracles_latent_is_recovered_unclipped(gligen, sampler):
    clean, generator = torch.linspace(-4, 4, 64).reshape(1, 1, 8, 8), torch.Generator().manual_seed(0)
    sampler = DiffusionSampler(gligen.model.schedule | {"clip_sample": True}, Settings(sampler=sampler, steps=25))
    latent = sampler.start(torch.randn(clean.shape, generator=generator))
    for stage in sampler.stages():
        noise = (latent * stage.scale - stage.step.alpha * clean) / stage.step.sigma
        latent = sampler.advance(latent, noise, noises([generator], latent.shape[1:], latent.device))
    assert (latent - clean).abs().max() < 0.15


@pytest.mark.parametrize("sampler", ["pndm", "lms"])
def test_a_sampler_that_would_drop_a_zero_terminal_snr_is_refused(shapes, sampler):
    with pytest.raises(InputError, match=f"{sampler} cannot.*ddim"):
        shapes(Scene(prompt="a ring"), sampler=sampler)


def test_gamma_counts_real_steps_under_pndm(gligen, passes):
    latents(gligen, PETS, steps=10, gamma=0.3)
    assert [context.gate for context in passes] == [1] * 4 + [0] * 7  # the first step makes two predictions


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_image_is_the_same_alone_and_in_a_batch(gligen, sampler):
    scenes = [PETS, Scene(prompt="the beach"), KITE]
    together = latents(gligen, *scenes, sampler=sampler)
    for seed, scene in enumerate(scenes):
        assert gap(together[seed], latents(gligen, scene, sampler=sampler, seed=seed)[0]) < ROUNDING


@pytest.mark.parametrize("methods", [[], ["bind", "dense-diffusion"], ["a-star:step_size=0.01"]])
def test_an_image_is_the_same_beside_a_longer_prompt(gligen, methods):
    long = PETS.replace(prompt="the beach, " * 40 + "BREAK (a cat:1.2) and a dog")
    together = latents(gligen, KITE, long, methods=methods, steps=2)
    for seed, scene in enumerate((KITE, long)):
        assert gap(together[seed], latents(gligen, scene, seed=seed, methods=methods, steps=2)[0]) < ROUNDING
    assert min(gligen.prepare(long, Settings()).layout.groups[0].tokens) > 2 * 77
    assert not methods or gap(together[1], latents(gligen, long, seed=1, steps=2)[0]) > 1e-4


def test_every_bit_of_a_seed_counts(gligen):
    assert gap(latents(gligen, PETS, steps=1, seed=5), latents(gligen, PETS, steps=1, seed=2**32 + 5)) > 0.1


def test_a_stream_is_lazy_in_order_and_seeded_by_position(gligen):
    scenes = itertools.cycle([PETS, KITE.replace(seed=99), Scene(prompt="tree", canvas=(2, 1))])
    results = list(itertools.islice(gligen.stream(scenes, Settings(seed=10, steps=2), batch_size=2), 4))
    assert [(result.seed, result.image.size) for result in results] == [
        (10, (64, 64)),
        (99, (64, 64)),
        (12, (64, 32)),
        (13, (64, 64)),
    ]
    for result in results:
        assert levels_apart(result.image, gligen(result.scene, result.settings).image) <= 1


def test_a_stream_finishes_the_scenes_before_a_bad_one(gligen):
    results = gligen.stream([PETS, Scene(prompt="x " * 1300)], steps=1)
    assert next(results).scene == PETS
    with pytest.raises(InputError, match="Scene 2: The prompt has 1300 tokens"):
        next(results)


def test_a_random_seed_is_reported(gligen):
    first, second = gligen(PETS, steps=1), gligen(PETS, steps=1)
    assert first.seed != second.seed
    assert levels_apart(first.image, gligen(PETS, steps=1, seed=first.seed).image) == 0


def test_a_call_leaves_nothing_behind(gligen):
    before, state = latents(gligen, PETS), torch.get_rng_state()
    gligen(KITE, gamma=0.5, wiring="sequential", steps=2, methods=["refocus", "dense-diffusion"], reuse=2)
    assert torch.equal(latents(gligen, PETS), before)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.is_grad_enabled()


def test_what_no_step_changes_is_computed_once(gligen):
    block, calls = gligen.model.unet.module.mid_block.attentions[0].transformer_blocks[0], []
    with (
        block.attn2.to_k.register_forward_hook(lambda *_: calls.append("text")),
        block.fuser.linear.register_forward_hook(lambda *_: calls.append("boxes")),
    ):
        latents(gligen, PETS, methods=["layout-guidance"])
    assert calls == ["text", "boxes"]


def test_guidance_can_be_limited_to_the_first_steps(gligen, passes):
    latents(gligen, PETS, sampler="ddim", steps=4, cfg_share=0.5)
    assert [context.rows for context in passes] == [2, 2, 1, 1]


def test_reuse_skips_the_deep_layers_between_whole_passes(gligen):
    calls = []
    with gligen.model.unet.module.mid_block.resnets[0].register_forward_hook(lambda *_: calls.append(1)):
        latents(gligen, PETS, sampler="ddim", steps=7, reuse=3)
    assert len(calls) == 3


def test_reuse_takes_no_features_from_before_an_editor_stopped(gligen):
    calls = []
    with gligen.model.unet.module.mid_block.resnets[0].register_forward_hook(lambda *call: calls.append(len(call[2]))):
        latents(gligen, PETS, sampler="ddim", steps=6, reuse=2, cfg_share=0.5, methods=["dense-diffusion:until=8"])
    # Step 0 runs its branches apart, and 1 and 2 together. Step 3 is the first without guidance, so it runs whole.
    assert calls == [1, 1, 2, 2, 1, 1]


def test_a_scale_of_zero_means_no_guidance(gligen):
    assert torch.equal(latents(gligen, KITE, cfg=0), latents(gligen, KITE, cfg=1))


def test_a_preset_applies_over_a_results_settings_but_not_over_a_given_value(gligen):
    first = gligen(PETS, steps=1, seed=0)
    assert gligen.prepare(PETS, first.settings.replace(preset="fast")).settings.steps == 20
    assert gligen(PETS, first.settings, preset="gligen").settings.wiring == "sequential"
    assert gligen(PETS, Settings(steps=1), preset="fast").settings.steps == 1


@pytest.mark.parametrize(
    ("scene", "settings", "message"),
    [
        (PETS.replace(regions=[PETS.regions[0]] * 31), {}, r'Region 31 \("cat"\).*takes 30'),
        (PETS.replace(prompt="cat " * 1201), {}, "prompt has 1201 tokens"),
        (PETS.replace(negative_prompt="cat " * 1201), {}, "negative prompt has 1201 tokens"),
        (PETS.replace(regions=[Region(phrase="cat " * 1201, box=(0, 0, 1, 1))]), {}, "Region 1 .* has 1201 tokens"),
        (PETS, {"width": 67}, "width is 67.*multiples of 4.*Use 68"),
        (PETS, {"height": 2048}, "height is 2048.*to 256"),
        (PETS, {"height": 8}, "height is 8.*from 32"),
        (Scene(prompt="", canvas=(1000, 1)), {}, "aspect ratio"),
    ],
)
def test_what_the_model_cannot_do_is_refused(gligen, scene, settings, message):
    with pytest.raises(InputError, match=message):
        gligen(scene, **settings)


def test_the_limits_themselves_are_allowed(gligen):
    scene = PETS.replace(prompt="cat " * 75, regions=[PETS.regions[0]] * 30)
    assert gligen(scene, steps=1, width=32, height=256).image.size == (32, 256)


def test_what_has_no_effect_is_warned_of(gligen):
    assert gligen(KITE, steps=1).warnings == ()
    assert '"red kite"' in gligen(KITE, steps=1, gamma=0).warnings[0]
    assert "negative prompt" in gligen(KITE, steps=1, cfg=1).warnings[0]
    assert "read as text" in gligen(Scene(version=1, prompt="a (cat:1.2)"), steps=1).warnings[0]
    assert "control_scale" in gligen(KITE, steps=1, control_scale=0.5).warnings[0]
    assert "threshold" in gligen(KITE, steps=1, threshold=0.5).warnings[0]
    assert "detector" in load(DATA / "gligen-2023", detector="shapes")(KITE, steps=1).warnings[0]


@pytest.mark.parametrize(("part", "message"), [("unet", "latent for seed 4"), ("vae", "VAE")])
def test_what_is_not_finite_is_an_error_and_never_a_black_image(part, message):
    pipeline = Pipeline.from_pretrained(DATA / "gligen-2023")
    list(getattr(pipeline.model, part).module.named_parameters(prefix=part))[-1][1].fill_(torch.nan)
    with pytest.raises(SamplingError, match=message):
        pipeline(PETS, steps=1, seed=4)


def test_a_phrase_is_pooled_at_its_end_token_even_after_an_added_token():
    text = Pipeline.from_pretrained(DATA / "gligen-2023", device="cpu", dtype="float32").model.text
    text.tokenizer.add_tokens(["<toy>"])
    text.encoder.resize_token_embeddings(len(text.tokenizer), mean_resizing=False)
    output = text.encoder(text.tokenizer("<toy> cat", return_tensors="pt").input_ids)
    assert gap(output.pooler_output[0], output.last_hidden_state[0, -1]) > 0.1
    assert gap(text.phrases(["<toy> cat", "a much longer phrase"])[0], output.last_hidden_state[0, -1]) < 1e-5


def test_a_special_token_in_a_phrase_is_only_text(gligen):
    text = gligen.model.text
    assert gap(*text.phrases(["cat <|endoftext|> dog", "cat <|endoftext|> bird"])) > 0.01
