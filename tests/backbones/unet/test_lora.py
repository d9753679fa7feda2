"""A merged LoRA is what diffusers and PEFT make of it."""

import re
from random import Random

import families
import pytest
import torch
from diffusers import DDPMScheduler
from families import SIZE, peer_latents, saved
from original_names import packed, replaced, unet_name
from peft import LoHaConfig, LoKrConfig, LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from support import DATA, FIGURES, KITE, PETS, gap, latents, load
from torch.nn.utils import parameters_to_vector

from reground import ModelError, Pipeline
from reground.backbones.pixels import as_pixels
from reground.backbones.unet.lora import merge_lora
from reground.shapes.world import Picture, random_picture, render, scene_of
from reground.spec.source import split_weight
from reground.training.denoising import denoising_errors, draw_timesteps
from reground.training.fit import fit
from reground.verification.shapes import find_background

WORDS = KITE.replace(regions=())
TARGETS = ("to_q", "to_k", "to_v", "to_out.0", "proj_in", "ff.net.0.proj", "conv1", "q_proj", "out_proj", "fc1")


def kohya(modules, original=False, seed=0):
    """Rank 2, with an alpha that differs by layer."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for part, module in modules.items():
        for name, layer in module.named_modules():
            if name.endswith(TARGETS) and "fuser" not in name:
                name = (
                    unet_name(f"{name}.weight", module).removesuffix(".weight") if original and part == "unet" else name
                )
                name = name if part == "unet" or name.startswith("text_model") else f"text_model.{name}"
                key, shape = f"lora_{part}_{name.replace('.', '_')}", layer.weight.shape
                tensors[f"{key}.lora_down.weight"] = 0.2 * torch.randn(2, *shape[1:], generator=generator)
                tensors[f"{key}.lora_up.weight"] = 0.2 * torch.randn(
                    shape[0], 2, *[1] * len(shape[2:]), generator=generator
                )
                tensors[f"{key}.alpha"] = torch.tensor(2.0 if part != "unet" else 3.0 if "proj_in" in name else 1.0)
    return tensors


@pytest.mark.parametrize("family", ["sd2", "sdxl"])
def test_kohya_loras_add_up_as_in_diffusers(tmp_path, family):
    peer = getattr(families, family)()
    folder, parts = saved(peer, tmp_path / "model"), {"unet": peer.unet, "te": peer.text_encoder}
    if family == "sdxl":
        parts = {"unet": peer.unet, "te1": peer.text_encoder, "te2": peer.text_encoder_2}
    for seed, name in enumerate("ab"):
        save_file(kohya(parts, original=family == "sdxl", seed=seed), tmp_path / f"{name}.safetensors")
    for name in "ab":
        peer.load_lora_weights(tmp_path, weight_name=f"{name}.safetensors", adapter_name=name)
    peer.set_adapters(["a", "b"], [1.0, -0.5])
    theirs = peer_latents(peer, WORDS)
    pipeline = load(folder, lora=[tmp_path / "a.safetensors", f"{tmp_path}/b.safetensors:-.5"])
    assert gap(latents(pipeline, WORDS, **SIZE), theirs) < 1e-3
    assert gap(latents(load(folder, lora=tmp_path / "a.safetensors"), WORDS, **SIZE), theirs) > 1e-2


def test_a_text_encoders_alpha_counts(plain, tmp_path):
    tensors = kohya({"te": plain.model.text.encoder})
    save_file(tensors, tmp_path / "whole.safetensors")
    save_file(
        {key: tensor / 2 if "alpha" in key else tensor for key, tensor in tensors.items()},
        tmp_path / "half.safetensors",
    )
    halved, weighted = (
        load(DATA / "sd-2023", lora=f"{tmp_path}/{name}") for name in ("half.safetensors", "whole.safetensors:0.5")
    )
    assert (
        gap(latents(halved, WORDS), latents(weighted, WORDS))
        < 1e-5
        < gap(latents(halved, WORDS), latents(plain, WORDS))
    )


@pytest.mark.parametrize("writer", ["peft", "diffusers"])
def test_peft_loras_keep_their_alphas(tmp_path, writer):
    peer = families.sd2()
    folder = saved(peer, tmp_path / "model")
    options = {"r": 2, "lora_alpha": 3, "init_lora_weights": False}
    config = LoraConfig(target_modules=["to_q", "to_v", "conv1"], alpha_pattern={"to_v": 1}, **options)
    if writer == "peft":
        get_peft_model(peer.unet, config).save_pretrained(tmp_path / "lora")
    else:
        text = LoraConfig(target_modules=["q_proj", "fc1"], use_rslora=True, **options)
        peer.unet.add_adapter(config)
        peer.text_encoder.add_adapter(text)
        peer.save_lora_weights(
            tmp_path / "lora",
            packed(get_peft_model_state_dict(peer.unet)),
            get_peft_model_state_dict(peer.text_encoder),
            unet_lora_adapter_metadata=config.to_dict(),
            text_encoder_lora_adapter_metadata=text.to_dict(),
        )
    assert gap(latents(load(folder, lora=tmp_path / "lora"), WORDS, **SIZE), peer_latents(peer, WORDS)) < 1e-3


def merged(path, weight=1.0):
    """Every weight of the tiny U-Net with a LoRA merged, less what it was."""
    unet = families.unet()
    before = parameters_to_vector(unet.parameters())
    merge_lora({"unet": unet}, str(path), weight)
    return (parameters_to_vector(unet.parameters()) - before).detach()


LYCORIS = {"r": 2, "alpha": 3, "target_modules": ["to_q", "conv1", "proj_in"]}
PEFT_KINDS = {
    "dora": LoraConfig(r=2, lora_alpha=3, use_dora=True, target_modules=LYCORIS["target_modules"]),
    "loha": LoHaConfig(**LYCORIS),
    "loha with a core": LoHaConfig(use_effective_conv2d=True, **LYCORIS),
    "lokr": LoKrConfig(**LYCORIS | {"r": 1}),
    "lokr with a core": LoKrConfig(use_effective_conv2d=True, decompose_both=True, **LYCORIS | {"r": 1}),
}


@pytest.mark.parametrize("kind", PEFT_KINDS)
def test_dora_loha_and_lokr_are_pefts_in_its_format_and_kohyas(tmp_path, kind):
    unet, config = families.unet(), PEFT_KINDS[kind]
    before, wrapped = parameters_to_vector(unet.parameters()), get_peft_model(unet, config)
    for parameter in filter(lambda parameter: parameter.requires_grad, wrapped.parameters()):
        torch.nn.init.normal_(parameter, std=0.5)
    wrapped.save_pretrained(tmp_path)
    theirs = (parameters_to_vector(wrapped.merge_and_unload().parameters()) - before).detach()
    assert gap(merged(tmp_path, 0.5), 0.5 * theirs) < 1e-4

    tensors, roles = {}, {"lora_A": "lora_down", "lora_B": "lora_up", "lora_magnitude_vector": "dora_scale"}
    for key, tensor in load_file(tmp_path / "adapter_model.safetensors").items():
        layer, role = re.fullmatch(r"base_model\.model\.(.*)\.((?:lora|hada|lokr)_.*)", key).groups()
        layer = "lora_unet_" + layer.replace(".", "_")
        tensors[f"{layer}.{replaced(role, roles)}"] = tensor.view(-1, 1) if "magnitude" in role else tensor
        tensors[f"{layer}.alpha"] = torch.tensor(3.0)
    save_file(packed(tensors), tmp_path / "kohya.safetensors")
    assert gap(merged(tmp_path / "kohya.safetensors"), theirs) < 1e-4


def test_the_lycoris_forms_that_peft_lacks(tmp_path):
    conv = families.unet().conv_in.weight.detach()
    up, mid, down = torch.randn(len(conv), 2, 1, 1), torch.randn(2, 2, 3, 3), torch.randn(2, 4, 1, 1)
    left, right, lengths = torch.randn(2, 2), torch.randn(len(conv) // 2, 2, 3, 3), torch.rand(1, 4, 1, 1)
    whole, product = {"lokr_w1": left, "lokr_w2": right}, torch.kron(left[..., None, None], right)
    direction = conv + product
    cases = [
        (
            {"lora_up.weight": up, "lora_mid.weight": mid, "lora_down.weight": down},
            torch.einsum("om,mnhw,ni->oihw", up.flatten(1), mid, down.flatten(1)),
        ),
        (whole | {"alpha": torch.tensor(1e10)}, product),  # an alpha that has no rank to scale
        (whole | {"dora_scale": lengths}, direction * lengths / direction.square().sum((0, 2, 3), True).sqrt() - conv),
    ]
    for number, (tensors, update) in enumerate(cases):
        save_file({f"lora_unet_conv_in.{role}": t for role, t in tensors.items()}, tmp_path / f"{number}.safetensors")
        assert gap(merged(tmp_path / f"{number}.safetensors")[: conv.numel()], update.flatten()) < 1e-4


ATTENTION = "mid_block.attentions.0.transformer_blocks.0.attn1"
ORIGINAL = "middle_block.1.transformer_blocks.0.attn1"


@pytest.mark.parametrize(
    ("key", "layer"),
    [
        (f"diffusion_model.{ORIGINAL}.to_q.lora_{{A}}.weight", f"{ATTENTION}.to_q"),
        (f"diffusion_model.{ATTENTION}.to_q.lora_{{down}}.weight", f"{ATTENTION}.to_q"),
        (f"unet.{ATTENTION}.processor.to_out_lora.{{down}}.weight", f"{ATTENTION}.to_out.0"),
        (f"{ATTENTION}.to_k.lora.{{down}}.weight", f"{ATTENTION}.to_k"),
        ("lora_unet_add_embedding_linear_1.lora_{down}.weight", "add_embedding.linear_1"),
        ("lora_unet_label_emb_0_2.lora_{down}.weight", "add_embedding.linear_2"),
        ("lora_unet_output_blocks_2_2_conv.lora_{down}.weight", "up_blocks.0.upsamplers.0.conv"),
        ("lora_te2_text_projection.lora_{down}.weight", "text_projection"),
        (
            "text_encoder_2.text_model.encoder.layers.0.self_attn.to_out_lora.{down}.weight",
            "text_model.encoder.layers.0.self_attn.out_proj",
        ),
    ],
)
def test_every_naming_finds_its_layer_even_beside_another(sdxl_parts, tmp_path, key, layer):
    part = sdxl_parts["text_encoder_2" if layer.startswith("text") else "unet"]
    weights, tensors = [part.get_submodule(layer).weight, sdxl_parts["unet"].conv_in.weight], {}
    for name, weight in zip((key, "unet.conv_in.lora_{A}.weight"), weights, strict=True):
        tensors[name.format(A="A", down="down")] = torch.ones(1, *weight.shape[1:])
        tensors[name.format(A="B", down="up")] = torch.ones(len(weight), 1)
    save_file(tensors, tmp_path / "a.safetensors")
    expected = [weight + 1 for weight in weights]
    merge_lora(sdxl_parts, str(tmp_path / "a.safetensors"), 1.0)
    torch.testing.assert_close(weights, expected)


@pytest.fixture(scope="module")
def sdxl_parts():
    return {name: part for name, part in families.sdxl().components.items() if name.startswith(("unet", "text_"))}


def test_a_lora_leaves_the_grounding_layers_alone(gligen, tmp_path):
    save_file(kohya({"unet": gligen.model.unet.module}), tmp_path / "a.safetensors")
    tuned = load(DATA / "gligen-2023", lora=tmp_path / "a.safetensors")
    before, after = (pipeline.model.unet.module.state_dict() for pipeline in (gligen, tuned))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed == [
        name for name in before if name.removesuffix(".weight").endswith(TARGETS) and "fuser" not in name
    ]
    assert torch.equal(latents(load(DATA / "gligen-2023"), PETS), latents(gligen, PETS))  # nor the files


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: {
                key: tensor.repeat(2, 1) if tensor.ndim == 2 else tensor for key, tensor in tensors.items()
            },
            "not fit",
        ),
        (lambda tensors: {key.replace("blocks_1", "blocks_7"): tensor for key, tensor in tensors.items()}, "not fit"),
        (lambda tensors: tensors | {"lora_unet_conv_in.oft_blocks": torch.ones(1)}, "not a LoRA.*oft_blocks"),
        (lambda tensors: {"lora_unet_conv_in.hada_w1_a": torch.ones(1, 1)}, "lacks 'hada_w1_b'"),
        (lambda tensors: {"emb_params": torch.ones(1)}, "not a LoRA"),
        (lambda tensors: dict(list(tensors.items())[1:]), "lacks 'down'"),
    ],
)
def test_a_lora_that_would_be_partly_ignored_is_refused(plain, tmp_path, change, message):
    save_file(change(kohya({"unet": plain.model.unet.module})), tmp_path / "a.safetensors")
    with pytest.raises(ModelError, match=message):
        load(DATA / "sd-2023", lora=tmp_path / "a.safetensors")


def test_a_weight_follows_the_last_colon():
    names = [r"C:\ink.safetensors", r"C:\ink.safetensors:0.5", "ink:2.safetensors", "ink.pt:-1"]
    assert [split_weight(name)[1] for name in names] == [1, 0.5, 1, -1]


def test_a_trained_lora_changes_the_picture_and_the_boxes_still_hold(shapes, tmp_path):
    """It learns that snow looks like sand."""
    torch.manual_seed(0)
    model, rng = Pipeline.from_pretrained("shapes", device="cpu", grounding="none").model, Random(0)
    figures = [random_picture(rng, 2).figures for _ in range(32)]
    clean = model.vae.encode(as_pixels([render(Picture(drawn, "sand")) for drawn in figures]))
    text = model.text.encode([scene_of(Picture(drawn, "snow")).prompt for drawn in figures])
    config = LoraConfig(r=8, target_modules=r".*attn2\.to_[kv]")
    wrapped, schedule = get_peft_model(model.unet.module, config), DDPMScheduler.from_config(model.schedule)

    def losses_at(step):
        generator = torch.Generator().manual_seed(step)
        timesteps = draw_timesteps(schedule, len(clean), generator, 0.5)
        errors = denoising_errors(model.unet, schedule, clean, timesteps, model.unet.context(text), generator)
        return {"denoising": errors.mean()}

    fit(wrapped, losses_at, steps=50, learning_rate=3e-2)
    wrapped.save_pretrained(tmp_path)
    tuned = Pipeline.from_pretrained("shapes", device="cpu", lora=tmp_path)
    settings = {"sampler": "ddim", "wiring": "sequential", "methods": ["none"], "cfg": 1.5}
    results = list(tuned.stream([FIGURES] * 4, seed=0, verify=True, **settings))
    assert find_background(shapes(FIGURES, seed=0).image)[0] == "snow"
    assert [find_background(result.image)[0] for result in results] == ["sand"] * 4
    assert sum(region.found for result in results for region in result.verification.regions) >= 7
