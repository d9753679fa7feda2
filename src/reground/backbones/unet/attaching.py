"""Grounding layers from one place, put on a U-Net from another."""

import re
from pathlib import Path

import torch
from diffusers import UNet2DConditionModel

from reground.backbones.unet.grounding import is_grounding_weight
from reground.errors import ModelError
from reground.weights.hub import best_weights, find_file, find_folder, names_a_file
from reground.weights.tensors import Tensors, empty_like, fill, read_tensors

FAMILIES = {768: "SD 1.x", 1024: "SD 2", 2048: "SDXL"}  # by the width of the text's tokens

_ORIGINAL_BLOCK = re.compile(r".*?(?:(input|output)_blocks\.(\d+)|middle_block)\.1\.(?=transformer_blocks)")
_PREFIX = re.compile(r".*?(?=(down_blocks|mid_block|up_blocks|position_net)\.)")


def is_sd1(unet: UNet2DConditionModel) -> bool:
    return unet.config["cross_attention_dim"] == 768 and [*unet.config["block_out_channels"]] == [320, 640, 1280, 1280]


def family(width: int) -> str:
    return FAMILIES.get(width, f"a model with text of width {width}")


def attach_grounding(unet: UNet2DConditionModel, name: str) -> UNet2DConditionModel:
    """`unet`'s own weights under the grounding layers of checkpoint or file `name`, in place of any that it has."""
    stored = {key: tensor for path in _files(name) for key, tensor in read_tensors(path).items()}
    depth = unet.config["layers_per_block"] + 1
    tensors = {_renamed(key, depth): tensor for key, tensor in stored.items() if is_grounding_weight(key)}
    if not tensors:
        raise ModelError(f"{name} has no grounding layers. Give a GLIGEN checkpoint, or a file of its gated layers.")
    if "conv_in.weight" in stored and stored["conv_in.weight"].shape[1] != unet.config["in_channels"]:
        raise ModelError(
            f"Only one of {name} and the model is for inpainting. Those layers work only in their own checkpoint."
        )
    ours = unet.config["cross_attention_dim"]
    for key, tensor in tensors.items():
        if key.endswith("fuser.linear.weight") and tensor.shape[1] != ours:
            raise ModelError(
                f"The grounding layers of {name} are for {family(tensor.shape[1])}, and the model is {family(ours)}. "
                "Use layers of the model's own family."
            )
    with_images = any("linears_image" in key for key in tensors)
    return rebuilt(unet, "gated-text-image" if with_images else "gated", tensors, f"The grounding {name}")


def rebuilt(unet: UNet2DConditionModel, attention_type: str, grounding: Tensors, place: str) -> UNet2DConditionModel:
    """A U-Net that shares the base weights of `unet`."""
    module = empty_like(UNet2DConditionModel, unet, attention_type=attention_type)
    base = {key: tensor for key, tensor in unet.state_dict().items() if not is_grounding_weight(key)}
    return fill(module, base | grounding, place, unet.device, unet.dtype)


def check_gates(unet: UNet2DConditionModel, name: str) -> None:
    gates = [gate for key, gate in unet.named_parameters() if key.endswith("fuser.alpha_attn")]
    if gates and not torch.stack(gates).any():
        raise ModelError(f"Every gate in {name} is zero, so boxes would be ignored. Use trained grounding layers.")


def _files(name: str) -> list[Path]:
    if names_a_file(name):
        return [find_file(name, way_out=', or do without grounding layers: set the grounding to "none"')]
    folder = find_folder(name, None, ["unet"])
    folder = folder / "unet" if (folder / "unet").is_dir() else folder
    return [folder / file for file in best_weights([path.name for path in folder.glob("*")])]


def _renamed(key: str, depth: int) -> str:
    """Under diffusers' name, from that or the original one, with any prefix. A level has `depth` original blocks."""
    if original := _ORIGINAL_BLOCK.match(key):
        way, number = original.groups()
        level, index = divmod(int(number or 0) - (way == "input"), depth)
        stage = {"input": f"down_blocks.{level}", "output": f"up_blocks.{level}", None: "mid_block"}[way]
        return f"{stage}.attentions.{index}.{key[original.end() :]}"
    return key[prefix.end() :] if (prefix := _PREFIX.match(key)) else key
