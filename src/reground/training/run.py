"""From annotated images to a file for `grounding`, with a checkpoint to resume from."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save

from reground.backbones.flux.loading import find_adapter, is_transformer, load_flux_backbone
from reground.backbones.protocol import Backbone
from reground.backbones.unet.grounding import is_grounding_weight
from reground.backbones.unet.loading import load_unet_backbone
from reground.errors import InputError, ReGroundError
from reground.formats.annotations.record import Annotated
from reground.formats.files import atomic_write
from reground.runs.folder import Shard, check_folder, claim_folder, working
from reground.runs.identity import digest
from reground.spec.settings import Wiring
from reground.spec.source import NO_GROUNDING, ModelSource
from reground.training.adapter import adapter_file, add_adapter, train_adapter
from reground.training.examples import Examples
from reground.training.fit import accelerator
from reground.training.grounding import add_grounding, train_grounding

# Learning rates, times the network's width.
GROUNDING_RATE = 0.128  # 0.002 for `shapes`, and 0.0001 for Stable Diffusion
ADAPTER_RATE = 0.384  # 0.003 for `shapes-flux`, and 0.000125 for FLUX.2 klein 4B
POINTING_STEPS = 500


class _Training(NamedTuple):
    model: Backbone
    source: ModelSource  # with the layers or adapter that it starts from
    learning_rate: float
    run: Callable[..., None]
    file: Callable[[], bytes]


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
    """Train a U-Net's grounding layers or a transformer's adapter. A model that has them goes on from them."""
    processes = accelerator()
    if is_transformer(source):
        training = _adapter_training(source.canonical(), wiring, seed)
    else:
        training = _grounding_training(source, wiring, seed, steps)
    examples, learning_rate = Examples(training.model, images, batch_size), learning_rate or training.learning_rate

    work = output.with_name(f"{output.stem}.checkpoint")
    settings = {"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate}
    run = {
        "data": digest([(image.name, image.caption, image.objects) for image in images]),
        "model": training.source,
        "settings": settings | {"wiring": wiring, "seed": seed},
    }
    # Kept apart from `run`, because the checkpoints of 0.1.0 do not record it.
    pictures = digest([image.picture for image in images])
    if check_folder(work, run).get("pictures", pictures) != pictures:
        raise InputError(f"{work} was begun with other pictures. Delete it, or choose another output.", "output")
    claim_folder(work, run, pictures=pictures)
    with working(work, Shard()) if processes.is_main_process else nullcontext():
        training.run(
            lambda number: examples.batch(number + (seed << 32)),
            steps=steps,
            learning_rate=learning_rate,
            checkpoint=work / "state.pt",
        )
    if processes.is_main_process:
        try:
            with atomic_write(output, overwrite=True) as file:
                file.write(training.file())
        except OSError as error:
            raise ReGroundError(
                f"Cannot write {output}: {error.strerror}. The training is kept in {work}, so run it again."
            ) from error
        shutil.rmtree(work)
    processes.end_training()


def _grounding_training(source: ModelSource, wiring: Wiring, seed: int, steps: int) -> _Training:
    base = load_unet_backbone(
        source.replace(dtype="float32"), accelerator().device, safety_checker=False, offload=False, expect_regions=False
    )
    if base.inpaints:
        raise InputError(f"{source.model} is an inpainting model. Train over a model that generates whole images.")
    torch.manual_seed(seed)
    model = base if base.traits.grounded else add_grounding(base)
    pointing_steps = 0 if base.traits.grounded else min(POINTING_STEPS, steps // 2)

    def file() -> bytes:
        state = model.unet.module.state_dict()
        tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items() if is_grounding_weight(name)}
        return save(tensors, {"format": "pt", "reground_version": "1", "wiring": wiring})

    learning_rate = GROUNDING_RATE / max(model.unet.module.config["block_out_channels"])
    run = partial(train_grounding, model, wiring=wiring, pointing_steps=pointing_steps)
    return _Training(model, base.source, learning_rate, run, file)


def _adapter_training(source: ModelSource, wiring: Wiring, seed: int) -> _Training:
    if wiring == "parallel":
        raise InputError("A transformer has no parallel wiring. Train it in sequential wiring, the default.", "wiring")
    model = load_flux_backbone(source.replace(grounding=NO_GROUNDING), accelerator().device, offload=False)
    if not (family := model.transformer.family).takes_masks:
        raise InputError(f"{family.title} reads boxes from its prompt, and takes no adapter. Use it as it is.", "model")
    torch.manual_seed(seed)
    add_adapter(model, find_adapter(source))
    learning_rate = ADAPTER_RATE / model.traits.width
    source = source.replace(revision=model.source.revision)
    return _Training(model, source, learning_rate, partial(train_adapter, model), partial(adapter_file, model))
