"""Putting a FLUX backbone together from a checkpoint and its adapters."""

from collections.abc import Sequence
from pathlib import Path

import diffusers
import torch

from reground.backbones.defaults import read_defaults
from reground.backbones.flux import adapters
from reground.backbones.flux.backbone import FluxBackbone
from reground.backbones.flux.families import FAMILIES, Family
from reground.backbones.flux.network import Transformer
from reground.backbones.flux.text import T5Encoder, TextEncoder
from reground.errors import InputError, ModelError
from reground.spec.settings import Settings
from reground.spec.source import NO_GROUNDING, ModelSource, canonical_name, split_weight
from reground.spec.values import quoted
from reground.weights.checkpoint import Checkpoint
from reground.weights.devices import choose_device, choose_dtype
from reground.weights.hub import commit_of, find_file, find_file_or_usual, find_folder, names_a_file
from reground.weights.offloading import enable_offloading
from reground.weights.tensors import read_config, reading

BUNDLED_ADAPTER = "grounding.safetensors"  # in a model's folder, it is loaded unless another is named
PARTS = ("transformer", "vae", "text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2", "scheduler")
UNET_PARTS = ("config", "vae", "controlnet", "embedding")
WORKING_BYTES = 3 * 2**30  # that a card must have left beside the transformer


def is_transformer(source: ModelSource) -> bool:
    if names_a_file(source.model):
        return False
    return (find_folder(canonical_name(source.model), source.revision, (), ["transformer"]) / "transformer").is_dir()


@torch.inference_mode(False)
def load_flux_backbone(source: ModelSource, device: str | torch.device | None, offload: bool) -> FluxBackbone:
    source, device = source.canonical(), choose_device(device)
    # The configs come first, so that a model that we cannot run is refused before its weights are downloaded.
    folder = find_folder(source.model, source.revision, (), configs_of=("transformer", "text_encoder"))
    config = read_config(folder / "transformer" / "config.json")
    family, defaults = _family(source, folder), read_defaults(folder)
    grounding, loras = find_adapter(source), [*map(split_weight, source.lora or ())]
    if grounding and not family.takes_masks:
        raise InputError(
            f"{family.title} reads boxes from its prompt, and takes no adapter. Leave {source.grounding} out.",
            "grounding",
        )
    files = [(find_file_or_usual(name, ["pytorch_lora_weights.safetensors"]), weight) for name, weight in loras]

    # These transformers overflow in float16, which is the default for U-Nets on a GPU.
    dtype = choose_dtype(source.dtype or defaults.dtype or (None if device.type == "cpu" else "bfloat16"), device)
    folder = find_folder(source.model, source.revision, PARTS)
    checkpoint = Checkpoint(folder, torch.device("cpu") if offload else device, dtype)
    transformer = Transformer(family, checkpoint.load(getattr(diffusers, config["_class_name"]), "transformer"))
    vae = family.load_vae(checkpoint)
    if config["in_channels"] != vae.channels:
        raise ModelError(
            f"{source.model} takes {config['in_channels']} channels and its VAE makes {vae.channels}, so it is made "
            "for a further input. Use a text-to-image model: any can paint into a picture."
        )
    with reading(folder):
        text = family.load_text(checkpoint)
        schedule = diffusers.FlowMatchEulerDiscreteScheduler.from_config(family.load_schedule(checkpoint)).config
    _merge(transformer, text, [*files, (grounding, 1.0)] if grounding else files)

    index = next(map(read_config, sorted(folder.glob("*model_index.json"))), {})
    settings = family.settings(config, index).over(Settings(wiring="sequential", sampler="euler"))
    if family.takes_masks and not grounding:
        settings = settings.replace(methods=["bind"])
    if grounding and not adapters.trained_unpadded(grounding):
        settings = settings.replace(pad_phrases=True)
    model = FluxBackbone(
        source=source.replace(revision=commit_of(folder) or source.revision),
        text=text,
        transformer=transformer,
        vae=vae,
        schedule=schedule,
        defaults=defaults.replace(settings=defaults.settings.over(settings)),
        has_adapter=bool(grounding),
        offload_device=device if offload else None,
    )
    if offload:
        _offload(model, device)
    return model


def find_adapter(source: ModelSource) -> Path | None:
    if not source.grounding:
        bundled = find_folder(source.model, source.revision, ()) / BUNDLED_ADAPTER
        return bundled if bundled.is_file() else None
    if source.grounding == NO_GROUNDING:
        return None
    if not names_a_file(source.grounding):
        raise InputError(
            f"{source.grounding} is not a file. A transformer takes an EliGen adapter as a .safetensors file.",
            "grounding",
        )
    return find_file(source.grounding)


def _family(source: ModelSource, folder: Path) -> Family:
    supported = "Use FLUX.2 klein, FLUX.3 klein or FLUX.1."
    name = str(read_config(folder / "transformer" / "config.json").get("_class_name"))
    if not (family := FAMILIES.get(name)):
        raise ModelError(f"{source.model} has the transformer {quoted(name)}, which is not supported. {supported}")
    if (encoder := read_config(folder / "text_encoder" / "config.json").get("model_type")) != family.encoder_type:
        raise ModelError(f"{source.model} has the text encoder {quoted(encoder)}, which is not supported. {supported}")
    for part in UNET_PARTS:
        if getattr(source, part):
            raise InputError(f"{family.title} takes no separate {part}. Leave it out, or use a U-Net model.", part)
    return family


def _merge(transformer: Transformer, text: TextEncoder, files: Sequence[tuple[Path, float]]) -> None:
    """Add LoRAs to the weights, so that they cost no time. Beside quantised weights they stay apart."""
    if not files:
        return
    clip, names = text.clip if isinstance(text, T5Encoder) else None, [f"lora{at}" for at in range(len(files))]
    for name, (path, _) in zip(names, files, strict=True):
        adapters.add_lora(transformer, path, name, clip)
    loader = adapters.lora_loader(transformer, clip)
    loader.set_adapters(names, [weight for _, weight in files])
    if not getattr(transformer.module, "is_quantized", False):
        loader.fuse_lora(components=["transformer", "text_encoder"] if clip else ["transformer"])
        loader.unload_lora_weights()
    for module in (transformer.module, *text.modules):
        module.requires_grad_(False)


def _offload(model: FluxBackbone, device: torch.device) -> None:
    """A transformer that the card cannot hold whole, such as FLUX.1's 24 GB, comes to it a block at a time."""
    transformer, parts = model.transformer.module, [model.text.modules, [model.vae.module]]
    whole = transformer.get_memory_footprint() + WORKING_BYTES <= _memory(device)
    if not whole:
        transformer.enable_group_offload(device, offload_type="block_level", num_blocks_per_group=1)
    enable_offloading([*parts, [transformer]] if whole else parts, device)


def _memory(device: torch.device) -> float:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else float("inf")
