"""Files as they are published, each made again in a tiny form."""

import sys
from types import ModuleType

import diffusers
import families
import numpy as np
import pytest
import torch
from original_names import controlnet_tensors, packed, replaced, single_file_tensors, vae_tensors
from PIL import Image
from safetensors.torch import save_file
from support import DATA, KITE, edit_json, gap, latents, load

from reground import ModelError, Settings
from reground.backbones.unet.single_file import SingleFile

WORDS = KITE.replace(regions=())


@pytest.fixture(scope="module")
def sdxl(tmp_path_factory):
    return load(folder := families.saved(families.sdxl(), tmp_path_factory.mktemp("sdxl"))), folder


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0, check_stride=False)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="this PyTorch still reads that format")
def test_a_pickle_in_the_format_before_zip_is_named(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "old.ckpt", _use_new_zipfile_serialization=False)
    with pytest.raises(ModelError, match=r"old\.ckpt.*before 1\.6.*safetensors"):
        load(tmp_path / "old.ckpt")


def test_the_official_pickles_load_without_importing_lightning(plain, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for name in (
            "pytorch_lightning",
            "pytorch_lightning.callbacks",
            "pytorch_lightning.callbacks.model_checkpoint",
        ):
            patch.setitem(sys.modules, name, module := ModuleType(name))
        module.ModelCheckpoint = type("ModelCheckpoint", (), {"__module__": name})
        state = {"best_model_score": torch.ones(()), "best_model_path": "", "current_score": np.float64(1)}
        for file, tensors in {
            "sd.ckpt": single_file_tensors(plain.model),
            "kl.vae.pt": vae_tensors(plain.model.vae.module),
        }.items():
            stored = {"state_dict": tensors, "callbacks": {module.ModelCheckpoint: state}, "global_step": 470000}
            torch.save(stored, tmp_path / file)
    model = load(tmp_path / "sd.ckpt", config=DATA / "sd-2023", vae=tmp_path / "kl.vae.pt").model
    assert_same_weights(model.unet.module, plain.model.unet.module)
    assert_same_weights(model.vae.module, plain.model.vae.module)
    assert "pytorch_lightning" not in sys.modules


def test_sdxl_with_its_projection_as_a_linear_layer(sdxl, tmp_path):
    tensors, key = single_file_tensors(sdxl[0].model), "conditioner.embedders.1.model.text_projection"
    tensors[f"{key}.weight"] = tensors.pop(key).T
    save_file(packed(tensors), tmp_path / "xl.safetensors")
    text = load(tmp_path / "xl.safetensors", config=sdxl[1]).model.text
    assert_same_weights(text.second.encoder, sdxl[0].model.text.second.encoder)


def test_a_vae_file_with_the_old_attention_names(plain, tmp_path):
    old = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    tensors = {replaced(key, old): tensor for key, tensor in plain.model.vae.module.state_dict().items()}
    save_file(packed(tensors), tmp_path / "vae.safetensors")
    vae = load(DATA / "gligen-2023", vae=tmp_path / "vae.safetensors").model.vae
    assert_same_weights(vae.module, plain.model.vae.module)


def random_controlnet(unet, hint_channels):
    control = diffusers.ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=hint_channels)
    for parameter in control.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return control


@pytest.mark.parametrize("prefix", [None, "", "control_model."])
def test_a_controlnet_as_a_single_file(sdxl, tmp_path, prefix):
    unet = sdxl[0].model.unet.module
    control = random_controlnet(unet, (4, 6, 8, 10))
    tensors = control.state_dict() if prefix is None else controlnet_tensors(control, prefix)
    save_file(packed(tensors), tmp_path / "canny.safetensors")
    assert_same_weights(SingleFile(tmp_path / "canny.safetensors").controlnet(unet, "cpu", torch.float32), control)


def test_a_controlnets_file_draws_what_its_folder_draws_and_fits_only_its_family(plain, sdxl, tmp_path):
    control = random_controlnet(plain.model.unet.module, (4, 8, 8))
    control.save_pretrained(tmp_path / "folder")
    torch.save(controlnet_tensors(control, "control_model."), tmp_path / "canny.pth")
    scene = WORDS.replace(control_image=Image.radial_gradient("L").convert("RGB"))
    drawn = [latents(load(DATA / "sd-2023", controlnet=tmp_path / name), scene) for name in ("folder", "canny.pth")]
    assert gap(*drawn) < 1e-4
    with pytest.raises(ModelError, match=r"canny\.pth has .* another family"):
        load(sdxl[1], controlnet=tmp_path / "canny.pth")
    with pytest.raises(ModelError, match="is not a ControlNet"):
        load(DATA / "sd-2023", controlnet=DATA / "gligen-2023/unet/diffusion_pytorch_model.bin")


@pytest.mark.parametrize(("mark", "family"), [("edm_mean", "Playground 2.5"), ("edm_vpred.sigma_max", "CosXL")])
def test_a_file_with_edms_noise_levels_is_refused_by_name(sdxl, tmp_path, mark, family):
    save_file(single_file_tensors(sdxl[0].model) | {mark: torch.ones(())}, tmp_path / "edm.safetensors")
    with pytest.raises(ModelError, match=f"is a {family} model"):
        load(tmp_path / "edm.safetensors", config=sdxl[1])


def test_a_folders_scheduler_can_refuse_it_or_set_its_defaults(checkpoint):
    edit_json(checkpoint / "scheduler/scheduler_config.json", _class_name="LCMScheduler")
    settings = load(checkpoint).prepare(KITE, Settings()).settings
    assert (settings.sampler, settings.steps, settings.cfg) == ("lcm", 4, 1)
    edit_json(checkpoint / "scheduler/scheduler_config.json", _class_name="EDMDPMSolverMultistepScheduler")
    with pytest.raises(ModelError, match=r"Playground 2\.5"):
        load(checkpoint)


@pytest.mark.parametrize("part", ["model", "lora", "embedding", "vae", "controlnet"])
@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_a_login_page_saved_in_place_of_a_file_is_named(tmp_path, part, suffix):
    (path := tmp_path / f"download{suffix}").write_text("<!DOCTYPE html><title>Log in</title>")
    with pytest.raises(ModelError, match=rf"Cannot load .*download\{suffix}.*[gG]et it again"):
        load(**{"model": DATA / "sd-2023"} | {part: path})
