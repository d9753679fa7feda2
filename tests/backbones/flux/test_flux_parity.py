"""With no regions, each family draws what diffusers' pipeline draws."""

import diffusers
import pytest
import torch
from accelerate import init_empty_weights
from flux_families import FAMILIES, loaded, peer, random_lora, saved
from PIL import Image
from support import levels_apart, load

from reground import Scene
from reground.backbones.flux import adapters
from reground.backbones.flux.families import FAMILIES as BY_CLASS
from reground.backbones.flux.network import Texts, Transformer
from reground.backbones.flux.text import Encoded
from reground.backbones.pixels import as_pixels

PROMPT = 'a red fox (asleep) on snow, {"light": ["soft"]}'
SIZE = {"width": 40, "height": 24}


def peers_image(pipeline, prompt=PROMPT, **options):
    generator = torch.Generator().manual_seed(5)
    return pipeline(prompt=prompt, num_inference_steps=3, generator=generator, **SIZE, **options).images[0]


def our_image(pipeline, prompt=PROMPT, negative_prompt="", **settings):
    return pipeline(Scene(prompt=prompt, negative_prompt=negative_prompt), steps=3, seed=5, **SIZE, **settings).image


@pytest.mark.parametrize("family", FAMILIES)
def test_the_picture_is_diffusers(family):
    ours = our_image(loaded(family))
    assert levels_apart(ours, peers_image(peer(family))) <= 1
    assert levels_apart(ours, our_image(loaded(family), "A BLUE WHALE! " * 5)) > 10


def test_embedded_and_true_guidance_together_are_diffusers():
    theirs = peers_image(peer("flux1-dev"), negative_prompt="blur", true_cfg_scale=3, guidance_scale=2)
    assert levels_apart(our_image(loaded("flux1-dev"), negative_prompt="blur", cfg=3, embedded_guidance=2), theirs) <= 1
    assert levels_apart(our_image(loaded("flux1-dev"), negative_prompt="blur", cfg=3), theirs) > 5


@pytest.mark.parametrize("family", ["klein", "flux1-dev", "flux3"])
def test_a_lora_draws_as_in_diffusers(family, tmp_path):
    pipeline = FAMILIES[family]()
    random_lora(pipeline.transformer, tmp_path / "style.safetensors")
    pipeline.load_lora_weights(tmp_path / "style.safetensors", adapter_name="style")
    pipeline.set_adapters("style", 0.7)
    ours = our_image(load(saved(family), lora=f"{tmp_path}/style.safetensors:0.7"))
    assert levels_apart(ours, peers_image(pipeline)) <= 1
    assert levels_apart(ours, our_image(loaded(family))) > 10


@pytest.mark.parametrize(
    ("family", "steps", "cfg"),
    [
        ("klein", 4, 1),
        ("klein-base", 50, 4),
        ("flux1-dev", 28, 1),
        ("flux1-schnell", 4, 1),
        ("flux3", 16, 1),
        ("flux3-base", 50, 3.5),
    ],
)
def test_each_model_has_its_makers_defaults(family, steps, cfg):
    settings = loaded(family).model.defaults.settings
    assert (settings.steps, settings.cfg) == (steps, cfg)


def test_kleins_noise_levels_are_diffusers_at_full_size():
    from diffusers.pipelines.flux2.pipeline_flux2_klein import compute_empirical_mu

    model = loaded("klein").model
    assert model.sigmas(4, (64, 64)) == pytest.approx([1, 0.97, 0.91, 0.77, 0], abs=0.005)
    assert model.transformer.family.mu({}, 5000, 4) == pytest.approx(compute_empirical_mu(5000, 4))


def test_a_picture_is_encoded_as_klein_encodes_it():
    pixels = as_pixels([Image.radial_gradient("L").resize((40, 24)).convert("RGB")])
    with torch.no_grad():
        torch.testing.assert_close(loaded("klein").model.encode(pixels), peer("klein")._encode_vae_image(pixels, None))


KLEIN_4B = {"num_layers": 5, "num_single_layers": 20, "num_attention_heads": 24, "joint_attention_dim": 7680}


@pytest.mark.parametrize(
    ("name", "config", "billions"),
    [
        ("Flux2Transformer2DModel", KLEIN_4B | {"guidance_embeds": False}, 3.9),
        ("Flux3Transformer2DModel", {"flow_map": True}, 5.5),
        ("FluxTransformer2DModel", {"guidance_embeds": True}, 11.9),
    ],
)
def test_full_size_transformers_take_our_inputs(name, config, billions):
    with torch.device("meta"):
        module = getattr(diffusers, name)(**config)
        prompt = Encoded(torch.empty(512, module.config.joint_attention_dim), torch.empty(768))
        latents, sigmas = torch.empty(1, module.config.in_channels, 48, 64), torch.empty(1)
    transformer = Transformer(BY_CLASS[name], module)
    context = transformer.context([Texts(prompt)], latents.shape[2:], latents.device)
    assert transformer(latents, sigmas, context).shape == latents.shape
    assert module.num_parameters() / 1e9 == pytest.approx(billions, abs=0.1)


def test_eligens_names_and_shapes_fit_the_full_size_flux1():
    width, tensors = 3072, {}
    double = {"attn.a_to_qkv": (1, 3), "attn.b_to_qkv": (1, 3), "attn.a_to_out": (1, 1), "attn.b_to_out": (1, 1)}
    double |= {"ff_a.0": (1, 4), "ff_a.2": (4, 1), "ff_b.0": (1, 4), "ff_b.2": (4, 1)}
    double |= {"norm1_a.linear": (1, 6), "norm1_b.linear": (1, 6)}
    single = {"to_qkv_mlp": (1, 7), "norm.linear": (1, 3), "proj_out": (5, 1)}
    for blocks, count, layers in (("blocks", 19, double), ("single_blocks", 38, single)):
        for name, (inputs, outputs) in ((f"{blocks}.{n}.{k}", v) for n in range(count) for k, v in layers.items()):
            tensors[f"{name}.lora_A.default.weight"] = torch.empty(64, inputs * width, device="meta")
            tensors[f"{name}.lora_B.default.weight"] = torch.empty(outputs * width, 64, device="meta")
    with init_empty_weights():
        module = diffusers.FluxTransformer2DModel()
    renamed = adapters.from_eligen(tensors, width)
    assert list(adapters.misfits(renamed, module)) == []
    assert len(renamed) == len(random_lora(module))
