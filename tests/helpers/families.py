"""Tiny random checkpoints of each family, saved by diffusers' own pipelines."""

import diffusers
import torch
import transformers
from diffusers import UNet2DConditionModel
from support import DATA

BASE = DATA / "sd-2023"


def unet(**changes):
    torch.manual_seed(0)
    module = UNet2DConditionModel.from_config(UNet2DConditionModel.load_config(BASE / "unet") | changes)
    for name, parameter in module.named_parameters():
        # Fresh gates and null features are zero, and would hide every fault in the grounding.
        if ".alpha_" in name or "null_" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1)
        elif "position_net" in name:
            parameter.data *= 3
    return module.eval()


def encoder(kind=transformers.CLIPTextModel, **changes):
    options = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    ids = {"vocab_size": 541, "bos_token_id": 539, "eos_token_id": 2, "initializer_factor": 3.0}
    return kind(transformers.CLIPTextConfig(**options | ids | changes)).eval()


def tokenizer(**changes):
    return transformers.CLIPTokenizer.from_pretrained(BASE / "tokenizer", **changes)


def shared_parts(**schedule):
    scheduler = diffusers.DDIMScheduler(beta_schedule="scaled_linear", clip_sample=False, steps_offset=1, **schedule)
    return {"vae": diffusers.AutoencoderKL.from_pretrained(BASE / "vae"), "scheduler": scheduler}


UNCHECKED = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}


def sd2(gated=False):
    """Linear projections, v-prediction, and padding that is not the end token."""
    kind = diffusers.StableDiffusionGLIGENPipeline if gated else diffusers.StableDiffusionPipeline
    return kind(
        unet=unet(use_linear_projection=True, upcast_attention=True, attention_type="gated" if gated else "default"),
        text_encoder=encoder(hidden_act="gelu"),
        tokenizer=tokenizer(pad_token="!"),
        **shared_parts(prediction_type="v_prediction"),
        **UNCHECKED,
    )


def sdxl(gated=False):
    return diffusers.StableDiffusionXLPipeline(
        unet=unet(
            block_out_channels=(8, 16, 16),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            transformer_layers_per_block=(1, 1, 2),
            use_linear_projection=True,
            cross_attention_dim=40,
            addition_embed_type="text_time",
            addition_time_embed_dim=4,
            projection_class_embeddings_input_dim=24 + 6 * 4,
            attention_type="gated" if gated else "default",
        ),
        text_encoder=encoder(),
        text_encoder_2=encoder(transformers.CLIPTextModelWithProjection, hidden_size=24, projection_dim=24),
        tokenizer=tokenizer(),
        tokenizer_2=tokenizer(pad_token="!"),
        **shared_parts(),
    )


def inpainting():
    parts = {"text_encoder": encoder(), "tokenizer": tokenizer()}
    gated = unet(attention_type="gated", in_channels=9)
    return diffusers.StableDiffusionGLIGENPipeline(unet=gated, **parts, **shared_parts(), **UNCHECKED)


def text_and_image():
    gated = unet(attention_type="gated-text-image")
    vision = transformers.CLIPVisionConfig(
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=32,
        patch_size=8,
        projection_dim=16,
    )
    pictures = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    return diffusers.StableDiffusionGLIGENTextImagePipeline(
        unet=gated,
        text_encoder=encoder(),
        tokenizer=tokenizer(),
        processor=transformers.CLIPProcessor(pictures, tokenizer()),
        image_encoder=transformers.CLIPVisionModelWithProjection(vision).eval(),
        image_project=diffusers.CLIPImageProjection(16),
        **shared_parts(),
        **UNCHECKED,
    )


def saved(peer, folder):
    peer.set_progress_bar_config(disable=True)
    peer.save_pretrained(folder)
    return folder


def peer_latents(peer, scene, **arguments):
    """What `support.latents` computes by default, at 64 x 32."""
    peer.set_progress_bar_config(disable=True)
    return peer(
        scene.prompt,
        negative_prompt=scene.negative_prompt or None,
        num_inference_steps=3,
        generator=torch.Generator().manual_seed(0),
        output_type="latent",
        **SIZE | arguments,
    ).images


SIZE = {"width": 64, "height": 32}
