"""Train the bundled `shapes-flux` model: `make shapes-flux`. Run it again to resume.

It shares the data, the read-outs and the trained VAE of `shapes`, so recipes/shapes must be on PYTHONPATH.
"""

import argparse
import copy
import json
import logging
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, AutoencoderKLFlux2, FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline
from latents import SIZES, TrainingSet, encode_training_set
from qwen import train_qwen, with_head
from transformer import ground, new_transformer, train_base

from reground.backbones.flux.autoencoder import BatchNormAutoencoder
from reground.backbones.flux.backbone import FluxBackbone
from reground.backbones.flux.families import Flux2
from reground.backbones.flux.loading import BUNDLED_ADAPTER
from reground.backbones.flux.network import Transformer
from reground.shapes.world import BACKGROUNDS, VOCABULARY
from reground.spec.source import BUNDLED_MODEL, BUNDLED_TRANSFORMER, ModelSource
from reground.training.adapter import adapter_file
from reground.weights.hub import find_folder

PICTURES = 30_000
STEPS = {"text": 600, "base": 9000, "adapter": 5400}


def build(work: Path, output: Path, share: float) -> None:
    steps = {stage: max(1, round(count * share)) for stage, count in STEPS.items()}
    vae, training_set = packed_vae(work, round(PICTURES * share))
    text, transformer = train_qwen(work, steps["text"]), Transformer(Flux2(), new_transformer())
    model = FluxBackbone(ModelSource(), text, transformer, BatchNormAutoencoder(vae), schedule={})
    train_base(work, model, training_set, steps["base"])
    export(model, output)
    ground(work, model, training_set, steps["adapter"])
    (output / BUNDLED_ADAPTER).write_bytes(adapter_file(model, torch.float16))


def packed_vae(work: Path, count: int) -> tuple[AutoencoderKLFlux2, TrainingSet]:
    """The VAE of `shapes` in FLUX.2's class, with the training set's statistics, and that set in its latents."""
    folder = find_folder(BUNDLED_MODEL, None, ()) / "vae"
    trained = AutoencoderKL.from_pretrained(folder).requires_grad_(False)
    encoded = encode_training_set(work, trained, count)
    packed = {size: F.pixel_unshuffle(z / trained.config.scaling_factor, 2) for size, z in encoded.latents.items()}
    vae = AutoencoderKLFlux2.from_config(AutoencoderKL.load_config(folder)).eval().requires_grad_(False)
    vae.load_state_dict(vae.state_dict() | trained.state_dict())
    vae.bn.running_var, vae.bn.running_mean = torch.var_mean(packed[128, 128], (0, 2, 3))
    return vae, TrainingSet(encoded.pictures, {size: vae.bn(latents) for size, latents in packed.items()})


def export(model: FluxBackbone, folder: Path) -> None:
    """The transformer is stored in float16, to keep the wheel small."""
    Flux2KleinPipeline(
        scheduler=FlowMatchEulerDiscreteScheduler(shift=2.0),
        vae=model.vae.module,
        text_encoder=with_head(model.text.encoder),
        tokenizer=model.text.tokenizer,
        transformer=copy.deepcopy(model.transformer.module).half(),
    ).save_pretrained(folder)
    sides = [side for size in SIZES for side in size]
    defaults = json.loads(Path(__file__).with_name("defaults.json").read_text())
    defaults |= {"trained_sides": [min(sides), max(sides)], "backgrounds": BACKGROUNDS, "vocabulary": VOCABULARY}
    (folder / "reground.json").write_text(json.dumps(defaults, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/shapes-flux"), help="where checkpoints are kept")
    parser.add_argument("--output", type=Path, default=find_folder(BUNDLED_TRANSFORMER, None, ()))
    parser.add_argument("--share", type=float, default=1.0, help="of the full steps and pictures, for a trial")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    build(arguments.work, arguments.output, arguments.share)
