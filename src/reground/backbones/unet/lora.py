"""Merging a LoRA into the weights. diffusers renames its tensors, and every one of them must find its layer."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diffusers.loaders import StableDiffusionLoraLoaderMixin
from diffusers.utils import convert_state_dict_to_diffusers, convert_state_dict_to_peft, convert_unet_state_dict_to_peft
from safetensors import safe_open
from torch import nn

from reground.errors import ModelError
from reground.formats.files import read_json
from reground.weights.hub import find_file, names_a_file
from reground.weights.tensors import Tensors, read_tensors, reading

_USUAL_FILES = ("pytorch_lora_weights.safetensors", "adapter_model.safetensors")
_OTHER_KINDS = {
    "dora_scale": "DoRA",
    "lora_magnitude": "DoRA",
    "hada_w": "LoHa",
    "lokr_w": "LoKr",
    "lora_mid": "Tucker",
}
_PEFT_PREFIX = "base_model.model."


def merge_lora(parts: Mapping[str, Any], name: str, weight: float) -> None:
    """Add `weight` times the update of LoRA `name` to `parts`: "unet", "text_encoder" and "text_encoder_2"."""
    path = _find(name)
    stored = read_tensors(path)
    if other := next((kind for mark, kind in _OTHER_KINDS.items() if any(mark in key for key in stored)), None):
        raise ModelError(f"{name} is a {other} adapter. Only plain LoRA and LoCon are supported.")
    if not any("lora" in key for key in stored):
        raise ModelError(f"{name} is not a LoRA. Give a file in Kohya's or PEFT's format.")
    with reading(path):
        tensors, configs = _in_peft_names(stored, parts["unet"].config), _configs(path)
    layers = {
        f"{part}.{key.removeprefix('text_model.')}": layer
        for part, module in parts.items()
        for key, layer in module.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    }
    for key in dict.fromkeys(re.sub(r"\.lora_[AB]\.weight$", "", key) for key in tensors):
        down, up = (tensors.get(f"{key}.lora_{half}.weight") for half in "AB")
        layer = layers.get(key.replace(".text_model.", "."))
        if layer is None or down is None or up is None or (len(up), down[0].numel()) != layer.weight.flatten(1).shape:
            raise ModelError(f"The LoRA {name} does not fit this model at {key}. Use one made for the model's family.")
        update = up.flatten(1).to(layer.weight.device).float() @ down.flatten(1).to(layer.weight.device).float()
        scale = weight * _peft_scale(configs, key, len(down))
        layer.weight.copy_(layer.weight.float() + scale * update.view(layer.weight.shape))


def _find(name: str) -> Path:
    if names_a_file(name):
        return find_file(name)
    usual = next((file for file in _USUAL_FILES if Path(name, file).exists()), _USUAL_FILES[0])
    return find_file(f"{name}/{usual}")


def _in_peft_names(stored: Tensors, unet_config: Any) -> Tensors:
    """With each Kohya alpha folded into its layer's second matrix."""
    tensors = {key: tensor for key, tensor in stored.items() if not key.endswith(".alpha")}
    for key in stored.keys() - tensors.keys():
        up = next(name for half in ("lora_up", "lora_B") if (name := f"{key[:-5]}{half}.weight") in tensors)
        tensors[up] = tensors[up].float() * float(stored[key]) / tensors[up].shape[1]
    tensors = StableDiffusionLoraLoaderMixin.lora_state_dict(tensors, unet_config=unet_config)[0]
    text = {key: tensor for key, tensor in tensors.items() if key.startswith("text_encoder")}
    unet = {
        "unet." + key.removeprefix(_PEFT_PREFIX).removeprefix("unet."): tensor
        for key, tensor in tensors.items()
        if key not in text
    }
    text = convert_state_dict_to_peft(convert_state_dict_to_diffusers(text)) if text else {}
    return convert_unet_state_dict_to_peft(unet) | text


def _configs(path: Path) -> dict[str, Any]:
    """PEFT keeps its alphas beside the weights, and diffusers in their header. The keys are PART.OPTION."""
    if path.stem == "adapter_model":
        return {f"unet.{key}": value for key, value in read_json(path.with_name("adapter_config.json")).items()}
    if path.suffix.lower() != ".safetensors":
        return {}
    with safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))


def _peft_scale(configs: Mapping[str, Any], key: str, rank: int) -> float:
    part = key.partition(".")[0]
    if f"{part}.lora_alpha" not in configs:
        return 1.0
    patterns = configs.get(f"{part}.alpha_pattern") or {}
    alphas = [alpha for pattern, alpha in patterns.items() if re.search(rf"\.({pattern})$", key)]
    alpha = [*alphas, configs[f"{part}.lora_alpha"]][0]
    return alpha / (math.sqrt(rank) if configs.get(f"{part}.use_rslora") else rank)
