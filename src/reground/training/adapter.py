"""EliGen's recipe: a LoRA is trained under its attention mask, and the transformer under it stays frozen."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from diffusers.training_utils import cast_training_params
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save
from torch import Tensor, nn

from reground.backbones.flux import adapters, masks
from reground.backbones.flux.backbone import FluxBackbone
from reground.backbones.flux.network import Texts
from reground.backbones.flux.text import as_read
from reground.backbones.maps import Grid
from reground.spec.scene import Scene
from reground.training.fit import accelerator, fit

RANK = 64
SHIFT = 3.0  # favours the noisy levels, at which the layout is decided
RECOMPUTING_WIDTH = 1024  # the activations of a wider transformer would not fit on a card


def add_adapter(model: FluxBackbone, start: Path | None = None) -> None:
    """Give a model that was loaded without one an adapter to train: the file `start`, or a fresh one."""
    module = model.transformer.module
    if start:
        adapters.add_lora(model.transformer, start, adapters.GROUNDING)
    else:
        layers = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear) and "blocks." in name]
        rank = min(RANK, module.inner_dim // 2)
        module.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=layers), adapters.GROUNDING)
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(f".{adapters.GROUNDING}." in name)
    cast_training_params(module)


def train_adapter(
    model: FluxBackbone,
    batch_at: Callable[[int], tuple[Tensor, Sequence[Scene]]],
    *,
    steps: int,
    learning_rate: float,
    checkpoint: Path | None = None,
) -> None:
    """Train the adapter of `model` in place on `batch_at(number)`: latents and the scenes that they show."""
    module, processes = model.transformer.module, accelerator()
    if module.inner_dim > RECOMPUTING_WIDTH:
        module.enable_gradient_checkpointing()

    def losses_at(step: int) -> dict[str, Tensor]:
        number = step * processes.num_processes + processes.process_index
        latents, scenes = batch_at(number)
        texts = _under_the_mask(model, scenes, (latents.shape[2], latents.shape[3]))
        errors, _ = flow_errors(model, latents.to(model.device), texts, torch.Generator().manual_seed(number))
        return {"denoising": errors.mean()}

    fit(module, losses_at, steps=steps, learning_rate=learning_rate, checkpoint=checkpoint)


def flow_errors(
    model: FluxBackbone, latents: Tensor, texts: Sequence[Texts], generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each image's mean squared error in the velocity, and its noise level. The levels are spread over the batch."""
    count = len(latents)
    shares = (torch.randperm(count, generator=generator) + torch.rand(count, generator=generator)) / count
    sigmas = (SHIFT * shares / (1 + (SHIFT - 1) * shares)).to(latents.device)
    noise = torch.randn(latents.shape, generator=generator).to(latents.device)
    context = model.transformer.context(texts, (latents.shape[2], latents.shape[3]), latents.device)
    velocity = model.transformer(latents.lerp(noise, sigmas[:, None, None, None]), sigmas, context)
    return (velocity - (noise - latents)).square().mean((1, 2, 3)), sigmas


def adapter_file(model: FluxBackbone, dtype: torch.dtype = torch.float32) -> bytes:
    """A LoRA under diffusers' names. Its scale is part of its weights."""
    module = model.transformer.module
    tensors = {}
    for name, tensor in get_peft_model_state_dict(module, adapter_name=adapters.GROUNDING).items():
        layer, _, _ = name.rpartition(".lora_")
        scale = module.get_submodule(layer).scaling[adapters.GROUNDING] if ".lora_B." in name else 1
        tensors[f"transformer.{name}"] = (scale * tensor).to("cpu", dtype).contiguous()
    return save(tensors, {"format": "pt", "reground_version": "1", **adapters.UNPADDED})


def _under_the_mask(model: FluxBackbone, scenes: Sequence[Scene], grid: Grid) -> list[Texts]:
    prompts, nothing = (
        model.text.prompts([as_read(scene.prompt) for scene in scenes]),
        torch.zeros(grid[0] * grid[1], 0),
    )
    return [
        Texts(
            prompt,
            [model.text.phrase(as_read(region.phrase), padded=False) for region in scene.regions],
            masks.pattern(
                torch.zeros(len(nothing), len(prompt.states)),
                masks.region_bias(scene, grid) if scene.regions else nothing,
                nothing,
            ),
        )
        for prompt, scene in zip(prompts, scenes, strict=True)
    ]
