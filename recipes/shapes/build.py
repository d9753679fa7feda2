"""Train the bundled `shapes` model from nothing: `make shapes`. Run it again to resume."""

import argparse
import json
import logging
from pathlib import Path

import torch
from autoencoder import train_autoencoder
from base import SCHEDULE, train_base
from diffusers import DDIMScheduler
from grounding import ground
from latents import SIZES, encode_training_set
from text import train_text_encoder

from reground.backbones.autoencoder import Autoencoder
from reground.backbones.unet.backbone import UNetBackbone
from reground.backbones.unet.network import UNet
from reground.shapes.world import BACKGROUNDS, VOCABULARY
from reground.spec.source import ModelSource
from reground.weights.hub import BUNDLED_FOLDER

PICTURES = 30_000
STEPS = {"autoencoder": 6000, "text": 1200, "base": 9000, "grounding": 8000, "refining": 7000}


def build(work: Path, output: Path, share: float) -> None:
    steps = {stage: max(1, round(count * share)) for stage, count in STEPS.items()}
    vae = train_autoencoder(work, steps["autoencoder"])
    text = train_text_encoder(work, steps["text"])
    training_set = encode_training_set(work, vae, round(PICTURES * share))
    unet = train_base(work, text, training_set, steps["base"])
    base = UNetBackbone(ModelSource(), text, UNet(unet), Autoencoder(vae), SCHEDULE)
    export(ground(work, base, training_set, [steps["grounding"], steps["refining"]]), output)


def export(model: UNetBackbone, folder: Path) -> None:
    # The posterior's variance was never trained. Make it nil, so that other programs may sample from it.
    model.vae.module.quant_conv.weight[4:] = 0
    model.vae.module.quant_conv.bias[4:] = -30
    parts = {
        "unet": model.unet.module.to(memory_format=torch.contiguous_format),
        "vae": model.vae.module.to(memory_format=torch.contiguous_format),
        "text_encoder": model.text.encoder,
        "tokenizer": model.text.tokenizer,
        "scheduler": DDIMScheduler(**SCHEDULE),
    }
    index = {"_class_name": "StableDiffusionGLIGENPipeline", "requires_safety_checker": False}
    index |= {"safety_checker": [None, None], "feature_extractor": [None, None]}
    for name, part in parts.items():
        part.save_pretrained(folder / name)
        index[name] = [type(part).__module__.split(".")[0], type(part).__name__]
    sides = [side for size in SIZES for side in size]
    defaults = json.loads(Path(__file__).with_name("defaults.json").read_text())
    defaults |= {"trained_sides": [min(sides), max(sides)], "backgrounds": BACKGROUNDS, "vocabulary": VOCABULARY}
    for name, content in {"model_index.json": index, "reground.json": defaults}.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/shapes"), help="where checkpoints are kept")
    parser.add_argument("--output", type=Path, default=BUNDLED_FOLDER)
    parser.add_argument("--share", type=float, default=1.0, help="of the full steps and pictures, for a trial")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    build(arguments.work, arguments.output, arguments.share)
