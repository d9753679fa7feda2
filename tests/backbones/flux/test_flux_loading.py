"""Loading transformers and their adapters, and fitting them on a device."""

import shutil
import subprocess
import sys
from itertools import product

import hub
import numpy as np
import pytest
import torch
from diffusers.utils import torch_utils
from flux_families import loaded, peer, random_lora, saved, with_adapter
from pretend_accelerator import PretendAccelerator
from safetensors.torch import save_file
from support import PETS, edit_json, gap, latents, load

from reground import InputError, ModelError, Pipeline, Region, Scene, Settings
from reground.backbones.flux import loading

SMALL = {"width": 16, "height": 16, "steps": 2}


@pytest.fixture
def klein(tmp_path):
    return shutil.copytree(saved("klein"), tmp_path / "klein")


def test_eligens_own_names_load_as_diffusers_names_do(tmp_path):
    tensors, fused = random_lora(peer("flux1-dev").transformer), {}
    layers = {
        "blocks.0.attn.a_to_qkv": [f"transformer_blocks.0.attn.to_{part}" for part in "qkv"],
        "blocks.0.attn.b_to_qkv": [f"transformer_blocks.0.attn.add_{part}_proj" for part in "qkv"],
        "blocks.0.ff_b.2": ["transformer_blocks.0.ff_context.net.2"],
        "single_blocks.1.to_qkv_mlp": [
            f"single_transformer_blocks.1.{part}" for part in ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp")
        ],
        "single_blocks.1.proj_out": ["single_transformer_blocks.1.proj_out"],
    }
    apart = {}
    for name, parts in layers.items():
        shared = fused[f"{name}.lora_A.default.weight"] = tensors[f"transformer.{parts[0]}.lora_A.weight"]
        rows = {f"transformer.{part}.lora_B.weight": tensors[f"transformer.{part}.lora_B.weight"] for part in parts}
        fused[f"{name}.lora_B.default.weight"] = torch.cat(list(rows.values()))
        apart |= rows | {f"transformer.{part}.lora_A.weight": shared.clone() for part in parts}
    results = []
    for name, content in {"fused": fused, "apart": apart}.items():
        save_file(content, tmp_path / f"{name}.safetensors")
        pipeline = load(saved("flux1-dev"), grounding=tmp_path / f"{name}.safetensors")
        results.append(latents(pipeline, Scene(prompt="a cat"), **SMALL))
    assert gap(*results) < 1e-5 < 1e-2 < gap(results[0], latents(loaded("flux1-dev"), Scene(prompt="a cat"), **SMALL))


@pytest.mark.parametrize("role", ["grounding", "lora"])
@pytest.mark.parametrize(
    ("tensors", "fault"),
    [
        (lambda: random_lora(peer("flux1-dev").transformer), "the model has no layer"),
        (lambda: {"position_net.linears.0.weight": torch.ones(2, 2)}, "it has no LoRA weights"),
        (lambda: {key: t.repeat(2, 2) for key, t in random_lora(peer("klein").transformer).items()}, "its .* is \\("),
        (lambda: dict(list(random_lora(peer("klein").transformer).items())[1:]), "half of its"),
    ],
)
def test_an_adapter_for_another_model_is_refused(role, tensors, fault, tmp_path):
    save_file(tensors(), tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match=f"other.safetensors is not a LoRA for this FLUX.2 klein: {fault}"):
        load(saved("klein"), **{role: tmp_path / "other.safetensors"})


def test_flux3_takes_no_adapter(tmp_path):
    random_lora(peer("flux3").transformer, tmp_path / "boxes.safetensors")
    with pytest.raises(InputError, match="reads boxes from its prompt"):
        load(saved("flux3"), grounding=tmp_path / "boxes.safetensors")


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("transformer", {"_class_name": "SD3Transformer2DModel"}, 'transformer "SD3Transformer2DModel", which is not'),
        ("text_encoder", {"model_type": "mistral3"}, 'text encoder "mistral3", which is not'),
        ("transformer", {"num_single_layers": 3}, "missing weights"),
    ],
)
def test_a_model_that_we_cannot_run_is_named(klein, part, change, message):
    edit_json(klein / part / "config.json", **change)
    with pytest.raises(ModelError, match=message):
        load(klein)


def test_a_controlnet_is_refused(klein):
    with pytest.raises(InputError, match="takes no separate controlnet"):
        load(klein, controlnet=klein)


def test_a_prompt_that_would_be_cut_off_is_refused():
    with pytest.raises(InputError, match="The prompt has 600 tokens, and this model reads at most 49"):
        loaded("klein").prepare(Scene(prompt="x" * 600), Settings())


def test_weights_in_a_prompt_are_warned_of():
    assert loaded("klein").prepare(Scene(prompt="a (big) cat"), Settings()).warnings == ()
    assert "as plain text" in loaded("klein").prepare(Scene(prompt="a (big:1.2) cat"), Settings()).warnings[0]


@pytest.mark.parametrize(("prompt", "words"), [(r"a bat \(animal\) flies", "flies"), ("(a) cat [sat]", "sat")])
@pytest.mark.parametrize("family", ["klein", "flux1-dev"])
def test_spans_point_into_the_prompt_as_it_was_written(family, prompt, words):
    assert words in "".join(prompt[start:end] for start, end in loaded(family).model.spans(prompt))


def test_a_text_is_encoded_once(klein):
    pipeline, calls = load(klein), []
    pipeline.model.text.encoder.register_forward_hook(lambda *_: calls.append(1))
    for seed in (0, 1):
        pipeline(PETS, seed=seed, methods=["regional"], cfg=2, **SMALL)
    assert len(calls) == len([PETS.prompt, "the negative prompt", "cat", "dog", "the background"])


@pytest.mark.parametrize("memory", [float("inf"), 0])
def test_offloading_whole_or_by_blocks_changes_nothing(memory, monkeypatch):
    monkeypatch.setattr(loading, "_memory", lambda device: memory)
    source = with_adapter("flux1-dev").model.source
    pipeline = load(source.model, grounding=source.grounding, offload=True)
    assert hasattr(pipeline.model.transformer.module, "_diffusers_hook") == (memory == 0)
    options = {"pad_phrases": False, **SMALL}
    assert latents(pipeline, PETS, **options).equal(latents(with_adapter("flux1-dev"), PETS, **options))


@pytest.mark.parametrize("family", ["klein", "flux1-dev", "flux3"])
def test_bfloat16_is_near_float32(family):
    pipeline = load(saved(family), dtype="bfloat16")
    assert pipeline.model.dtype == torch.bfloat16
    options = SMALL | {"steps": 1, "embedded_guidance": 2}  # diffusers embeds 1000 times it, and bfloat16 lacks 3500
    assert gap(latents(pipeline, PETS, **options), latents(loaded(family), PETS, **options)) < 0.1
    assert pipeline(PETS, **options).image.size == (16, 16)


@pytest.mark.parametrize(("family", "method"), [("klein", "regional"), ("flux1-dev", "bind"), ("flux3", "none")])
def test_sampling_keeps_to_a_strict_accelerator(family, method, monkeypatch):
    monkeypatch.setitem(torch_utils._DTYPE_UNSUPPORTED_DEVICES, torch.float64, {"meta"})  # as diffusers treats MPS
    pipeline = load(saved(family), dtype="bfloat16")
    model = pipeline.model
    for module in (model.transformer.module, model.vae.module, *model.text.modules):
        module.to("meta")
    with PretendAccelerator():
        assert latents(
            pipeline, PETS, methods=[method], cfg=2, sampler="euler_ancestral", **SMALL | {"steps": 1}
        ).is_meta


@pytest.mark.slow
def test_a_model_comes_from_the_hub_without_its_single_file_and_then_from_the_cache(tmp_path):
    folder = saved("klein")
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    command = [
        sys.executable,
        "-m",
        "reground",
        "generate",
        "a cat",
        "--model",
        "team/model",
        "--steps",
        "1",
        "--force",
    ]
    with hub.serving(files | {"flux-2-klein-4b.safetensors": b"the same weights again"}) as server:
        for server.refusal in (None, 503):
            subprocess.run(command, cwd=tmp_path, env=hub.environment(server, tmp_path / "cache"), check=True)
    assert sorted(server.fetched) == sorted(files)


@pytest.mark.checkpoint
def test_klein_follows_its_boxes(request):
    """The pictures are kept in pytest's cache folder, to be looked at."""
    try:
        pipeline = Pipeline.from_pretrained("black-forest-labs/FLUX.2-klein-4B", offload=True)
    except ModelError as error:
        if "Cannot download" not in str(error) and "is gated" not in str(error):
            raise
        pytest.skip(str(error).splitlines()[0])
    for method, (side, x) in product(("bind", "regional"), enumerate((0.05, 0.55))):
        regions = [Region(phrase="a red apple", box=(x, 0.3, x + 0.4, 0.7))]
        scene = Scene(prompt="a red apple on white snow", regions=regions)
        result = pipeline(scene, methods=[method], width=512, height=512, seed=0)
        result.save(request.config.cache.mkdir("checkpoint") / f"klein-{method}-{side}.png", overwrite=True)
        halves = np.split(np.asarray(result.image, dtype=float)[180:330], 2, axis=1)
        redness = [(half[..., 0] - half[..., 1]).mean() for half in halves]
        assert redness[side] > redness[1 - side] + 10
