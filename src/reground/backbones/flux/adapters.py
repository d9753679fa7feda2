"""LoRAs, through diffusers' loaders. An EliGen adapter is one that was trained under its mask."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diffusers.loaders
from safetensors import safe_open
from torch import Tensor, nn

from reground.backbones.flux.network import Transformer
from reground.errors import ModelError
from reground.weights.tensors import Tensors, read_tensors, reading

GROUNDING = "grounding"  # the adapter's name in PEFT
UNPADDED = {"phrases": "unpadded"}  # in the metadata of an adapter that was trained without padding

# DiffSynth-Studio's FLUX.1 layers, by kind of block. It fuses some that diffusers keeps apart.
_ELIGEN_LAYERS: dict[str, dict[str, tuple[str, ...]]] = {
    "blocks": {
        "attn.a_to_qkv": ("attn.to_q", "attn.to_k", "attn.to_v"),
        "attn.b_to_qkv": ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"),
        "attn.a_to_out": ("attn.to_out.0",),
        "attn.b_to_out": ("attn.to_add_out",),
        "ff_a.0": ("ff.net.0.proj",),
        "ff_a.2": ("ff.net.2",),
        "ff_b.0": ("ff_context.net.0.proj",),
        "ff_b.2": ("ff_context.net.2",),
        "norm1_a.linear": ("norm1.linear",),
        "norm1_b.linear": ("norm1_context.linear",),
    },
    "single_blocks": {"to_qkv_mlp": ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp")},
}
_ELIGEN_KEY = re.compile(r"(?:pipe\.dit\.)?(\w+)\.(\d+)\.(.+)\.lora_([AB])(?:\.default)?\.weight")
_DIFFUSERS_KEY = re.compile(r"transformer\.(.+)\.lora_([AB])\.weight")


def trained_unpadded(path: Path) -> bool:
    if path.suffix.lower() != ".safetensors":
        return False
    with reading(path), safe_open(path, "pt") as file:
        return UNPADDED.items() <= (file.metadata() or {}).items()


def lora_loader(transformer: Transformer, clip: nn.Module | None = None) -> Any:
    """The LoRA methods of the family's pipeline, without the rest of it."""
    loader = getattr(diffusers.loaders, transformer.family.lora_loader)()
    loader.transformer, loader.text_encoder, loader.components, loader.hf_device_map = (
        transformer.module,
        clip,
        {},
        None,
    )
    return loader


def add_lora(transformer: Transformer, path: Path, name: str, clip: nn.Module | None = None) -> None:
    """Refuses a file that does not fit, of which diffusers would load what it can."""
    tensors, loader = read_tensors(path), lora_loader(transformer, clip)
    renamed = from_eligen(tensors, transformer.module.inner_dim)
    with reading(path):
        converted = loader.lora_state_dict(renamed or tensors)
    if fault := next(misfits(converted, transformer.module), None):
        raise ModelError(f"{path} is not a LoRA for this {transformer.family.title}: {fault}. Use one made for it.")
    with reading(path):
        if renamed or path.suffix != ".safetensors":
            loader.load_lora_weights(converted if renamed else read_tensors(path), adapter_name=name)
        else:  # from the file, whose metadata may hold the alphas
            loader.load_lora_weights(str(path.parent), weight_name=path.name, adapter_name=name)


def from_eligen(tensors: Tensors, width: int) -> Tensors:
    """diffusers' names for a file in DiffSynth-Studio's, and nothing for any other."""
    matches = [match for key in tensors if (match := _ELIGEN_KEY.fullmatch(key))]
    renamed = {}
    for match in matches if len(matches) == len(tensors) else ():
        blocks, number, layer, factor = match.groups()
        layers, tensor = _ELIGEN_LAYERS.get(blocks, {}).get(layer, (layer,)), tensors[match[0]]
        blocks = blocks.replace("blocks", "transformer_blocks") if blocks in _ELIGEN_LAYERS else blocks
        # Fused layers share A, and each takes its rows of B.
        ends = [width * part for part in range(1, len(layers))]
        parts: list[Tensor] = [*tensor.tensor_split(ends)] if factor == "B" else [tensor.clone() for _ in layers]
        for name, part in zip(layers, parts, strict=True):
            renamed[f"transformer.{blocks}.{number}.{name}.lora_{factor}.weight"] = part
    return renamed


def misfits(tensors: Tensors, module: nn.Module) -> Iterator[str]:
    if not any(key.startswith(("transformer.", "text_encoder.")) and re.search("lora|lokr", key) for key in tensors):
        yield "it has no LoRA weights for a transformer"
    layers = dict(module.named_modules())
    for key, tensor in tensors.items():
        if match := _DIFFUSERS_KEY.fullmatch(key):
            name, factor = match.groups()
            side, axis = ("in_features", 1) if factor == "A" else ("out_features", 0)
            if not hasattr(layers.get(name), side):
                yield f"the model has no layer {name}"
            elif tensor.ndim != 2 or tensor.shape[axis] != getattr(layers[name], side):
                yield f"its {name} is {tuple(tensor.shape)}, where the model has {getattr(layers[name], side)} {side}"
            elif f"transformer.{name}.lora_{'B' if factor == 'A' else 'A'}.weight" not in tensors:
                yield f"half of its {name} is missing"
