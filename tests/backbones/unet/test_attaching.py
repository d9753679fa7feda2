"""Checkpoints in parts and in single files."""

import shutil

import families
import pytest
import torch
from accelerate import init_empty_weights
from diffusers import UNet2DConditionModel
from full_size import build_unet
from original_names import packed, single_file_tensors, unet_name, vae_tensors
from safetensors.torch import save_file
from support import DATA, KITE, PETS, Payload, edit_json, gap, latents, levels_apart, load

from reground import InputError, ModelError, Settings
from reground.backbones.unet import attaching, loading, resolving, single_file
from reground.backbones.unet.grounding import is_grounding_weight
from reground.formats.images import read_record

WORDS = KITE.replace(regions=())
AS_STORED = {"steps": 2, "seed": 0, "schedule": "checkpoint"}


def layers_of(pipeline):
    return packed({k: v for k, v in pipeline.model.unet.module.state_dict().items() if is_grounding_weight(k)})


def as_comfyui(tensors, unet):
    prefixed = {
        "model.diffusion_model." * (".fuser." in key) + unet_name(key, unet): tensor for key, tensor in tensors.items()
    }
    assert not any("down_blocks" in key for key in prefixed)
    return prefixed


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """The tiny GLIGEN without its grounding layers."""
    folder = shutil.copytree(DATA / "gligen-2023", tmp_path_factory.mktemp("parts") / "base")
    weights = folder / "unet/diffusion_pytorch_model.bin"
    torch.save({key: tensor for key, tensor in torch.load(weights).items() if not is_grounding_weight(key)}, weights)
    edit_json(folder / "unet/config.json", attention_type="default")
    return folder


@pytest.mark.parametrize("form", ["folder", "old folder", "unet folder", "diffusers", "pickle", "comfyui", "original"])
def test_a_base_and_its_grounding_are_the_joined_checkpoint(base, gligen, checkpoint, tmp_path, form):
    tensors, unet, path = layers_of(gligen), gligen.model.unet.module, tmp_path / "layers.SafeTensors"
    if form == "old folder":
        edit_json(checkpoint / "unet/config.json", attention_type="default", use_gated_attention=True)
    if form.endswith("folder"):
        path = checkpoint / "unet" if form == "unet folder" else checkpoint
    elif form == "pickle":
        torch.save({f"unet.{key}": tensor for key, tensor in tensors.items()}, path := tmp_path / "layers.pth")
    elif form == "original":
        save_file({unet_name(key, unet): tensor for key, tensor in tensors.items()}, path)
    else:
        save_file(as_comfyui(tensors, unet) if form == "comfyui" else tensors, path)
    assert torch.equal(latents(load(base, grounding=path), PETS), latents(gligen, PETS))


@pytest.mark.parametrize("lost", ["position_net.null_position_feature", "fuser.alpha_dense"])
def test_one_missing_tensor_is_an_error(base, gligen, tmp_path, lost):
    tensors = layers_of(gligen)
    del tensors[next(key for key in tensors if key.endswith(lost))]
    save_file(tensors, tmp_path / "layers.safetensors")
    with pytest.raises(ModelError, match=f"1 missing weights, such as .*{lost}"):
        load(base, grounding=tmp_path / "layers.safetensors")


def test_grounding_moves_to_another_base_and_can_be_taken_off(plain, gligen):
    moved = load(DATA / "sd-2023", grounding=DATA / "gligen-2023")
    assert torch.equal(latents(moved, PETS, gamma=0), latents(plain, PETS.replace(regions=())))
    assert gap(latents(moved, PETS), latents(moved, PETS.replace(regions=PETS.regions[:1]))) > 1e-3
    bare = load(DATA / "gligen-2023", grounding="none")
    assert not bare.model.traits.grounded
    assert torch.equal(latents(bare, WORDS), latents(gligen, WORDS, gamma=0))


def test_what_is_not_grounding_is_refused(base, tmp_path):
    with pytest.raises(ModelError, match="has no grounding layers"):
        load(base, grounding=DATA / "sd-2023")
    with pytest.raises(ModelError, match="There is no file"):
        load(base, grounding=tmp_path / "absent.safetensors")
    with pytest.raises(ModelError, match="inpainting"):
        load(base, grounding=families.saved(families.inpainting(), tmp_path))


def test_sd1_gets_the_default_grounding_only_for_boxes_and_says_so(base, gligen, monkeypatch, reground):
    monkeypatch.setattr(attaching, "is_sd1", lambda unet: True)
    monkeypatch.setattr(loading, "DEFAULT_GROUNDING", str(DATA / "gligen-2023"))
    monkeypatch.setattr(resolving, "DEFAULT_GROUNDING", str(DATA / "gligen-2023"))
    result = (pipeline := load(base))(PETS, steps=2, seed=0)
    assert result.image == gligen(PETS, steps=2, seed=0).image
    assert "layers are those of" in result.warnings[0]
    assert torch.equal(latents(pipeline, WORDS), latents(load(base, grounding="none"), WORDS))
    monkeypatch.setattr(loading, "DEFAULT_GROUNDING", "./absent.safetensors")
    assert reground("generate", "cat", "--model", base, "--steps", 1)[0] == 0
    assert reground("generate", "cat", "--model", base, "--box", "cat", 0, 0, 1, 1, "--force")[0] == 2


def test_full_size_names_and_shapes(monkeypatch):
    with torch.device("meta"):
        gated, plain = build_unet(), UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    layers = as_comfyui({key: tensor for key, tensor in gated.state_dict().items() if is_grounding_weight(key)}, gated)
    assert (len(layers), sum(tensor.numel() for tensor in layers.values())) == (280, 209_102_240)
    monkeypatch.setattr(attaching, "_files", lambda name: [name])
    monkeypatch.setattr(attaching, "read_tensors", lambda path: layers)
    assert attaching.is_sd1(plain)
    assert attaching.attach_grounding(plain, "comfyui").state_dict().keys() == gated.state_dict().keys()
    with init_empty_weights():
        sd2 = UNet2DConditionModel(cross_attention_dim=1024, use_linear_projection=True)
    with pytest.raises(ModelError, match=r"are for SD 1\.x, and the model is SD 2"):
        attaching.attach_grounding(sd2, "comfyui")


SDXL = {
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "transformer_layers_per_block": (1, 2, 10),
    "attention_head_dim": (5, 10, 20),
    "cross_attention_dim": 2048,
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        ({"cross_attention_dim": 768}, 859_520_964),
        ({"cross_attention_dim": 1024, "use_linear_projection": True}, 865_910_724),
        (SDXL, 2_567_463_684),
    ],
)
def test_full_size_single_files(monkeypatch, tmp_path, config, parameters):
    with torch.device("meta"):
        unet = UNet2DConditionModel(**config)
    unet.save_config(tmp_path / "unet")
    tensors = {f"model.diffusion_model.{unet_name(key, unet)}": tensor for key, tensor in unet.state_dict().items()}
    monkeypatch.setattr(single_file, "read_tensors", lambda path: tensors)
    file = single_file.SingleFile(tmp_path / "model.safetensors")
    loaded = file.load(UNet2DConditionModel, tmp_path / "unet", torch.device("meta"), torch.float16)
    assert loaded.num_parameters() == parameters


@pytest.mark.parametrize("suffix", [".safetensors", ".ckpt"])
def test_a_single_file_takes_grounding_and_the_bases_safety_checker(base, gligen, tmp_path, monkeypatch, suffix):
    tensors, path = single_file_tensors(load(base).model), tmp_path / f"tuned{suffix}"
    torch.save({"state_dict": tensors, "global_step": 9}, path) if suffix == ".ckpt" else save_file(tensors, path)
    monkeypatch.setattr(single_file, "SD1_CONFIG", str(base))
    pipeline = load(path, grounding=DATA / "gligen-2023")
    assert levels_apart(pipeline(PETS, **AS_STORED).image, gligen(PETS, **AS_STORED).image) <= 1
    assert pipeline.model.safety_check
    del tensors["model.diffusion_model.middle_block.1.proj_in.bias"]
    save_file(tensors, tmp_path / "cut.safetensors")
    with pytest.raises(ModelError, match="1 missing"):
        load(tmp_path / "cut.safetensors")


@pytest.mark.parametrize("family", ["sd2", "sdxl"])
def test_single_files_of_the_later_families(tmp_path, monkeypatch, family):
    pipeline = load(folder := families.saved(getattr(families, family)(), tmp_path / "folder"))
    save_file(single_file_tensors(pipeline.model, open_clip=True), path := tmp_path / "tuned.safetensors")
    monkeypatch.setattr(single_file, "SDXL_CONFIG", str(folder))
    if family == "sd2":
        with pytest.raises(ModelError, match="tuned from"):
            load(path)
    single = load(path, config=folder if family == "sd2" else None)
    assert levels_apart(single(WORDS, **AS_STORED).image, pipeline(WORDS, **AS_STORED).image) <= 1


def test_a_file_can_say_that_it_predicts_velocity(plain, tmp_path):
    marks = {"v_pred": torch.zeros(0), "ztsnr": torch.zeros(0)}
    save_file(single_file_tensors(plain.model) | marks, tmp_path / "v.safetensors")
    pipeline = load(tmp_path / "v.safetensors", config=DATA / "sd-2023")
    assert pipeline.model.schedule["prediction_type"] == "v_prediction"
    assert pipeline(WORDS, steps=2).settings.sampler == "ddim"


def test_a_single_file_starts_a_few_steps_at_full_noise(plain, tmp_path):
    save_file(single_file_tensors(plain.model), tmp_path / "lightning.safetensors")
    pipeline = load(tmp_path / "lightning.safetensors", config=DATA / "sd-2023")

    def first_timestep(**settings):
        job = pipeline.prepare(WORDS, Settings(**settings))
        return next(pipeline.model.sampler(job.settings, (8, 8)).stages()).step.timestep

    assert [first_timestep(steps=steps) for steps in (1, 4, 8, 20)] == [999, 999, 999, 951]
    assert first_timestep(steps=4, schedule="checkpoint") == 751


@pytest.mark.parametrize("flag", ["model", "grounding", "lora", "vae"])
def test_no_file_can_run_code(base, tmp_path, flag):
    torch.save({"state_dict": {"a": torch.ones(1)}, "hook": Payload(tmp_path / "ran")}, tmp_path / "bad.ckpt")
    with pytest.raises(ModelError, match="could run code"):
        load(**{"model": base} | {flag: tmp_path / "bad.ckpt"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", ["folder", "checkpoint", "diffusers", "original"])
def test_another_vae(plain, gligen, tmp_path, form):
    vae, name = plain.model.vae.module, {"folder": DATA / "sd-2023/vae", "checkpoint": DATA / "sd-2023"}.get(form)
    if not name:
        tensors = vae_tensors(vae) | {"loss.logvar": torch.ones(())} if form == "original" else vae.state_dict()
        save_file(packed(tensors), name := tmp_path / "vae.safetensors")
    image = load(DATA / "gligen-2023", vae=name)(PETS, steps=3, seed=0).image
    assert image == plain.model.vae.decode(latents(gligen, PETS))[0]
    assert image != gligen(PETS, steps=3, seed=0).image


def test_a_vae_of_another_family_and_a_needless_config_are_refused():
    with pytest.raises(ModelError, match="Use one of its family"):
        load(DATA / "gligen-2023", vae="shapes")
    with pytest.raises(InputError, match="A config is for a single file"):
        load(DATA / "gligen-2023", config=DATA / "sd-2023")


def test_tiled_decoding_never_holds_the_whole_image(shapes):
    sides, size = [], {"width": 256, "height": 160, "seed": 0, "steps": 4}
    scene = PETS.replace(prompt="a red ring on sand", regions=())
    hook = shapes.model.vae.module.decoder.register_forward_hook(lambda *call: sides.extend(call[2].shape[2:]))
    tiled = shapes(scene, tiled_vae=True, **size).image
    hook.remove()
    assert (tiled.size, max(sides)) == ((256, 160), 128)
    assert levels_apart(tiled.reduce(16), shapes(scene, **size).image.reduce(16)) < 25


def test_a_png_names_its_parts_from_where_it_is(base, gligen, reground, tmp_path):
    save_file(layers_of(gligen), tmp_path / "layers.safetensors")
    parts = ["--model", base, "--grounding", "../layers.safetensors", "--vae", DATA / "sd-2023", "--clip-skip", 2]
    assert reground("generate", "cat", "--box", "cat", 0, 0, 1, 1, "--steps", 1, *parts)[0] == 0
    assert reground("generate", "--scene", "out.png", "-o", "again.png")[0] == 0
    first = (tmp_path / "work/out.png").read_bytes()
    assert first == (tmp_path / "work/again.png").read_bytes()
    assert str(tmp_path).encode() not in first
    assert read_record(tmp_path / "work/out.png").model.grounding == str(tmp_path / "layers.safetensors")
