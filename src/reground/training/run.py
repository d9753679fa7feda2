"""From annotated images to a file of grounding tensors, with a checkpoint to resume from."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from safetensors.torch import save

from reground.backbones.unet.grounding import is_grounding_weight
from reground.backbones.unet.loading import load_unet_backbone
from reground.errors import InputError
from reground.formats.annotations.record import Annotated
from reground.formats.files import atomic_write
from reground.runs.folder import Shard, claim_folder, working
from reground.runs.identity import digest
from reground.spec.settings import Wiring
from reground.spec.source import ModelSource
from reground.training.examples import Examples
from reground.training.fit import accelerator
from reground.training.grounding import add_grounding, train_grounding

RATE_TIMES_WIDTH = 0.128  # 0.002 for `shapes`, and 0.0001 for Stable Diffusion
POINTING_STEPS = 500


def train(
    images: Sequence[Annotated],
    source: ModelSource,
    output: Path,
    *,
    steps: int,
    batch_size: int,
    learning_rate: float | None = None,
    wiring: Wiring = "sequential",
    seed: int = 0,
) -> None:
    """A plain model gets fresh grounding layers. One that has some goes on from them."""
    team = accelerator()
    base = load_unet_backbone(
        source.replace(dtype="float32"), team.device, safety_checker=False, offload=False, expect_regions=False
    )
    if base.inpaints:
        raise InputError(f"{source.model} is an inpainting model. Train over a model that generates whole images.")
    examples = Examples(base, images, batch_size)
    torch.manual_seed(seed)
    model = base if base.traits.grounded else add_grounding(base)
    learning_rate = learning_rate or RATE_TIMES_WIDTH / max(model.unet.module.config["block_out_channels"])

    work = output.with_name(f"{output.stem}.checkpoint")
    settings = {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "wiring": wiring,
        "seed": seed,
    }
    run = {
        "data": digest([(image.name, image.caption, image.objects) for image in images]),
        "model": base.source,
        "settings": settings,
    }
    claim_folder(work, run)
    with working(work, Shard()) if team.is_main_process else nullcontext():
        train_grounding(
            model,
            lambda number: examples.batch(number + (seed << 32)),
            steps=steps,
            learning_rate=learning_rate,
            wiring=wiring,
            pointing_steps=0 if base.traits.grounded else min(POINTING_STEPS, steps // 2),
            checkpoint=work / "state.pt",
        )
    if team.is_main_process:
        state = model.unet.module.state_dict()
        tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items() if is_grounding_weight(name)}
        with atomic_write(output, overwrite=True) as file:
            file.write(save(tensors, {"format": "pt", "reground_version": "1", "wiring": wiring}))
        shutil.rmtree(work)
    team.end_training()
