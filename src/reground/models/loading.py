"""From a checkpoint in diffusers' format to a `Model`."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, ControlNetModel, UNet2DConditionModel
from transformers import CLIPTextModel, CLIPTokenizer

from reground.errors import InputError, ModelError
from reground.formats.files import read_json
from reground.models.autoencoder import Autoencoder
from reground.models.controlnet import ControlNet
from reground.models.defaults import ModelDefaults
from reground.models.devices import choose_device, choose_dtype
from reground.models.hub import find_folder
from reground.models.model import Model, SafetyCheck
from reground.models.text import TextEncoder
from reground.models.unet import UNet, unsupported_features
from reground.models.weights import load_component, reading
from reground.source import ModelSource

PARTS = ("unet", "vae", "text_encoder", "tokenizer", "scheduler")
SAFETY_PARTS = ("safety_checker", "feature_extractor")


# Weights made in inference mode could not take part in guidance.
@torch.inference_mode(False)
def load_model(source: ModelSource, device: str | torch.device | None = None, safety_checker: bool = True) -> Model:
    device = choose_device(device)
    folder = find_folder(source.model, source.revision, PARTS + SAFETY_PARTS if safety_checker else PARTS)
    if folder.parent.name == "snapshots":
        source = source.replace(revision=folder.name)
    index = _config(folder / "model_index.json")
    with reading(folder / "reground.json"):
        defaults = (
            ModelDefaults(**_config(folder / "reground.json"))
            if (folder / "reground.json").exists()
            else ModelDefaults()
        )
    dtype = choose_dtype(source.dtype or defaults.dtype, device)

    unet = _load_unet(folder / "unet", device, dtype)
    with reading(folder / "tokenizer"):
        tokenizer = CLIPTokenizer.from_pretrained(str(folder / "tokenizer"), split_special_tokens=True)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ModelError(f"{folder / 'tokenizer'} has no vocabulary. Get the checkpoint again.")
    has_checker = safety_checker and (index.get("safety_checker") or [None])[0]
    return Model(
        source=source,
        text=TextEncoder(
            tokenizer, load_component(CLIPTextModel, folder / "text_encoder", device, dtype), defaults.vocabulary
        ),
        unet=unet,
        vae=Autoencoder(load_component(AutoencoderKL, folder / "vae", device, dtype)),
        schedule=_config(folder / "scheduler" / "scheduler_config.json"),
        defaults=defaults,
        safety_check=_load_safety_checker(folder, device, dtype) if has_checker else None,
        controlnet=_load_controlnet(source.controlnet, unet, device, dtype) if source.controlnet else None,
    )


def _config(path: Path) -> dict[str, Any]:
    try:
        return read_json(path)
    except InputError as error:
        raise ModelError(f"The model is not a whole checkpoint in diffusers' format. {error}") from None


def _check_supported(folder: Path) -> dict[str, Any]:
    config = _config(folder / "config.json")
    if features := unsupported_features(config):
        raise ModelError(f"{folder} has {features[0]}, which is not supported. Use a model of the SD 1.x kind.")
    return config


def _load_unet(folder: Path, device: torch.device, dtype: torch.dtype) -> UNet:
    # The first GLIGEN uploads name their grounding layers with a key that diffusers ignores.
    gated = {"attention_type": "gated"} if _check_supported(folder).get("use_gated_attention") else {}
    module = load_component(UNet2DConditionModel, folder, device, dtype, **gated)
    if module.config.in_channels != module.config.out_channels:
        raise ModelError(f"{folder} is an inpainting model, which is not supported. Use a generation checkpoint.")
    gates = [gate for name, gate in module.named_parameters() if name.endswith("fuser.alpha_attn")]
    if gates and not torch.stack(gates).any():
        raise ModelError(f"Every gate in {folder} is zero, so boxes would be ignored. Use trained grounding layers.")
    return UNet(module)


def _load_controlnet(name: str, unet: UNet, device: torch.device, dtype: torch.dtype) -> ControlNet:
    folder = find_folder(name, None, ["."])
    _check_supported(folder)
    module = load_component(ControlNetModel, folder, device, dtype)
    for key in ("block_out_channels", "layers_per_block", "cross_attention_dim", "in_channels"):
        ours, theirs = module.config[key], unet.module.config[key]
        if torch.tensor(ours).tolist() != torch.tensor(theirs).tolist():
            raise ModelError(
                f"The ControlNet {name} has {key} = {ours}, and the model {theirs}. Use one of its family."
            )
    return ControlNet(module)


def _load_safety_checker(folder: Path, device: torch.device, dtype: torch.dtype) -> SafetyCheck:
    # Importing it loads diffusers' pipelines, which a model without a checker can do without.
    from reground.models.safety import CLIPImageProcessorPil, SafetyChecker, StableDiffusionSafetyChecker

    with reading(folder / "feature_extractor"):
        processor = CLIPImageProcessorPil.from_pretrained(str(folder / "feature_extractor"))
    return SafetyChecker(
        load_component(StableDiffusionSafetyChecker, folder / "safety_checker", device, dtype), processor
    )
