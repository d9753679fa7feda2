"""Merging LoRA, DoRA, LoHa and LoKr files into a model's weights. Every tensor must find its layer."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from reground.errors import ModelError
from reground.formats.files import read_json
from reground.weights.hub import find_file_or_usual
from reground.weights.tensors import Tensors, read_tensors, reading

_USUAL_FILES = ("pytorch_lora_weights.safetensors", "adapter_model.safetensors")
_BUNDLE = "bundle_emb."
# A layer's name and then a tensor's role, as Kohya, LyCORIS, PEFT and early versions of diffusers write them.
_KEY = re.compile(
    r"(?P<layer>.+?)(?:[._]lora(?:_linear_layer)?[._](?P<lora>down|up|mid|A|B|magnitude_vector)"
    r"|\.(?P<other>alpha|dora_scale|hada_w[12]_[ab]|hada_t[12]|lokr_w[12](?:_[ab])?|lokr_t2))(?:\.default)?(?:\.weight)?"
)
_SYNONYMS = {"A": "down", "B": "up"}


class Adapter:
    def __init__(self, name: str) -> None:
        """`name` is a file, or a folder or repository that diffusers or PEFT wrote."""
        self._name, self._path = name, find_file_or_usual(name, _USUAL_FILES)
        self._layers: dict[str, Tensors] = defaultdict(dict)
        self.bundled: Tensors = {}  # textual inversions
        unknown = []
        for key, tensor in read_tensors(self._path).items():
            if key.startswith(_BUNDLE):
                self.bundled[key.removeprefix(_BUNDLE)] = tensor
            elif found := _KEY.fullmatch(key):
                role = found["lora"] or found["other"]
                self._layers[found["layer"]][_SYNONYMS.get(role, role)] = tensor
            else:
                unknown.append(key)
        if unknown or not self._layers:
            example = f": it has the tensor {unknown[0]}" if unknown else ""
            raise ModelError(
                f"{name} is not a LoRA, DoRA, LoHa or LoKr{example}. Give one of those, in Kohya's or PEFT's format.",
                "lora",
            )

    @torch.no_grad()
    def merge(self, find: Callable[[str], nn.Module | None], weight: float) -> None:
        """Add `weight` times the update to each layer, which `find` gives by its name in the file."""
        with reading(self._path):
            configs = _peft_configs(self._path)
        for key, stored in self._layers.items():
            misfit = f"The LoRA {self._name} does not fit this model at {key}. Use one made for the model's family."
            if not isinstance(layer := find(key), nn.Linear | nn.Conv2d):
                raise ModelError(misfit, "lora")
            before = layer.weight.float().flatten(1)
            tensors = {role: tensor.to(before) for role, tensor in stored.items()}
            try:
                after = _adapted(before, tensors, _peft_scale(configs, key))
            except KeyError as role:
                raise ModelError(f"The LoRA {self._name} lacks {role} at {key}. Get its file again.", "lora") from None
            except (RuntimeError, ValueError, IndexError) as error:
                raise ModelError(misfit, "lora") from error
            layer.weight.copy_(before.lerp(after, weight).view(layer.weight.shape))


def _adapted(weight: Tensor, tensors: Tensors, peft_scale: float | None) -> Tensor:
    """`weight` and the result are (outputs, inputs times the kernel's cells)."""
    update, rank = _update(tensors)
    if update.shape != weight.shape:
        raise ValueError(update.shape)
    if "alpha" in tensors and rank:
        update = update * tensors["alpha"] / rank
    elif peft_scale is not None:
        update = update * peft_scale
    if (magnitude := tensors.get("magnitude_vector", tensors.get("dora_scale"))) is None:
        return weight + update
    # DoRA (Liu et al., 2024) sets the length of each output's weights, or in early LyCORIS files of each input's.
    by_input = "dora_scale" in tensors and len(magnitude) == 1
    direction = (weight + update).unflatten(1, (magnitude.numel() if by_input else 1, -1))
    length = torch.linalg.vector_norm(direction, dim=(0, 2) if by_input else (1, 2), keepdim=True)
    return (direction * magnitude.view_as(length) / length.clamp(min=1e-12)).flatten(1)


def _update(tensors: Tensors) -> tuple[Tensor, int | None]:
    """With the rank that divides its alpha. A LoKr of two whole matrices has none."""
    if "hada_w1_a" in tensors:
        first, second = (_product(tensors, f"hada_w{n}_a", f"hada_w{n}_b", f"hada_t{n}") for n in "12")
        return first * second, len(tensors["hada_w1_b"])
    if any(role.startswith("lokr") for role in tensors):
        first, second = (
            tensors[role].flatten(1) if role in tensors else _product(tensors, f"{role}_a", f"{role}_b", core)
            for role, core in (("lokr_w1", "lokr_t1"), ("lokr_w2", "lokr_t2"))
        )
        ranks = [len(tensors[role]) for role in ("lokr_w2_b", "lokr_w1_b") if role in tensors]
        return torch.kron(first.contiguous(), second.contiguous()), next(iter(ranks), None)
    if "mid" in tensors:
        tensors = tensors | {"up": tensors["up"].flatten(1).T}
    return _product(tensors, "up", "down", "mid"), len(tensors["down"])


def _product(tensors: Tensors, up: str, down: str, core: str) -> Tensor:
    """Two low-rank factors. With a Tucker core between them, `up` is stored transposed."""
    left, right = tensors[up].flatten(1), tensors[down].flatten(1)
    return (
        torch.einsum("ij...,io,jn->on...", tensors[core], left, right).flatten(1) if core in tensors else left @ right
    )


def _peft_configs(path: Path) -> dict[str, dict[str, Any]]:
    """By the first word of a layer's name. PEFT keeps one beside the weights, and diffusers several in their header."""
    if path.stem == "adapter_model":
        return {"base_model": read_json(path.with_name("adapter_config.json"))}
    configs: dict[str, dict[str, Any]] = defaultdict(dict)
    if path.suffix.lower() == ".safetensors":
        with safe_open(path, "pt") as file:
            for key, value in json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}")).items():
                part, _, option = key.partition(".")
                configs[part][option] = value
    return configs


def _peft_scale(configs: Mapping[str, Mapping[str, Any]], key: str) -> float | None:
    if not (config := configs.get(key.partition(".")[0])):
        return None

    def option(patterns: str, default: float) -> float:
        matches = (value for name, value in (config.get(patterns) or {}).items() if re.search(rf"\.({name})$", key))
        return next(matches, default)

    rank = option("rank_pattern", config["r"])
    alpha = option("alpha_pattern", config.get("lora_alpha", config.get("alpha", rank)))
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
