"""The text-to-image transformer, which never sees a box, and then its adapter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from data import caption
from diffusers import Flux2Transformer2DModel
from grounding import annotated
from latents import TrainingSet
from qwen import LENGTH, WIDTH
from readouts import FIGURE_CHANNELS, figure_errors
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from reground import Scene
from reground.backbones.flux.backbone import FluxBackbone
from reground.backbones.flux.network import Texts
from reground.training.adapter import add_adapter, flow_errors, train_adapter
from reground.training.fit import fit

BATCH = 32
READ_BLOCKS = (0, 2)  # of the single-stream ones


def new_transformer() -> Flux2Transformer2DModel:
    torch.manual_seed(0)
    module = Flux2Transformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=4,
        attention_head_dim=32,
        num_attention_heads=4,
        joint_attention_dim=3 * WIDTH,
        timestep_guidance_channels=64,
        mlp_ratio=2.0,
        axes_dims_rope=(10, 10, 10, 2),
        rope_theta=30,
        guidance_embeds=False,
    )
    for name, parameter in module.named_parameters():
        if "modulation" in name or name.startswith(("norm_out", "proj_out")):
            parameter.data *= 0.1
    return module


def train_base(work: Path, model: FluxBackbone, training_set: TrainingSet, steps: int) -> None:
    """As for `shapes`, read-outs ask its features for the figure in each quarter of a cell, and are then dropped."""
    module, features = model.transformer.module, []
    readouts = nn.ModuleList(nn.Linear(module.inner_dim, 4 * sum(FIGURE_CHANNELS)) for _ in READ_BLOCKS)

    def losses_at(step: int) -> dict[str, Tensor]:
        rng = Random(f"base {step}")
        latents, pictures = training_set.batch(rng, BATCH)
        prompts = model.text.prompts(["" if rng.random() < 0.1 else caption(rng, picture) for picture in pictures])
        features.clear()
        errors, sigmas = flow_errors(model, latents, [*map(Texts, prompts)], torch.Generator().manual_seed(step))
        figures = []
        for read, tokens in zip(readouts, features, strict=True):
            readings = read(F.layer_norm(tokens[:, LENGTH:], [module.inner_dim])).float()
            readings = F.pixel_shuffle(readings.mT.unflatten(2, latents.shape[2:]), 2)
            figures.append(figure_errors(readings.flatten(2).mT, pictures, readings.shape[2:]))
        # Under heavy noise most of that error is chance.
        return {"denoising": errors.mean(), "figures": 0.1 * ((1.1 - sigmas) * torch.stack(figures)).mean()}

    with _compiled(module), ExitStack() as hooks:
        keep = torch.compiler.disable(lambda block, inputs, output: features.append(output))
        for block in READ_BLOCKS:
            hooks.enter_context(module.single_transformer_blocks[block].register_forward_hook(keep))
        fit(nn.ModuleList([module, readouts]), losses_at, steps=steps, learning_rate=2e-3, checkpoint=work / "base.pt")


def ground(work: Path, model: FluxBackbone, training_set: TrainingSet, steps: int) -> None:
    def batch_at(step: int) -> tuple[Tensor, list[Scene]]:
        rng = Random(f"adapter {step}")
        latents, pictures = training_set.batch(rng, BATCH)
        return latents, [annotated(rng, picture) for picture in pictures]

    torch.manual_seed(0)
    add_adapter(model)
    with _compiled(model.transformer.module):
        train_adapter(model, batch_at, steps=steps, learning_rate=3e-3, checkpoint=work / "adapter.pt")


@contextmanager
def _compiled(module: Flux2Transformer2DModel) -> Iterator[None]:
    """In bfloat16, with attention as plain products: on a CPU, the fused kernel's backward pass is far slower."""
    module.compile_repeated_blocks(dynamic=True, options={"pattern_matcher": False})
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False), sdpa_kernel(SDPBackend.MATH):
        yield
