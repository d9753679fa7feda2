"""SD 1.4 GLIGEN's architecture with random weights, which take as long to run as the real ones."""

from pathlib import Path

import torch
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionGLIGENPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

TOKENIZER = Path(__file__).parent.parent / "tests" / "data" / "gligen-2023" / "tokenizer"


def build_unet() -> UNet2DConditionModel:
    return UNet2DConditionModel(sample_size=64, cross_attention_dim=768, attention_type="gated")


def save_checkpoint(folder: Path) -> Path:
    """About 5 GB, written once. It has no safety checker."""
    if (folder / "model_index.json").exists():
        return folder
    torch.manual_seed(0)
    unet = build_unet()
    for name, parameter in unet.named_parameters():
        if ".alpha_" in name:  # fresh gates are shut, and would hide every fault in the grounding
            torch.nn.init.constant_(parameter, 0.8)
    text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12, eos_token_id=2)
    StableDiffusionGLIGENPipeline(
        vae=AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            sample_size=512,
        ),
        text_encoder=CLIPTextModel(text),
        tokenizer=CLIPTokenizer.from_pretrained(TOKENIZER),
        unet=unet,
        scheduler=PNDMScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", skip_prk_steps=True, steps_offset=1
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
    return folder
