"""Tiny random FLUX models of each family, as diffusers' own pipelines."""

import tempfile
from functools import cache
from pathlib import Path

import diffusers
import torch
import transformers
from safetensors.torch import save_file
from support import load
from tokenizers import Tokenizer, models, pre_tokenizers

TEMPLATE = (
    "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n"
    "{% if add_generation_prompt %}<|im_start|>bot\n{% endif %}{% if enable_thinking is false %}<>{% endif %}"
)
QWEN = {"vocab_size": 272, "hidden_size": 16, "intermediate_size": 32, "head_dim": 8, "initializer_range": 0.2}
QWEN |= {"num_attention_heads": 2, "num_key_value_heads": 2}
BLOCKS = {
    "in_channels": 16,
    "num_layers": 1,
    "num_single_layers": 2,
    "attention_head_dim": 16,
    "num_attention_heads": 2,
}
# Tokens are four pixels wide.
VAE = {"block_out_channels": (8, 8), "layers_per_block": 1, "latent_channels": 4, "norm_num_groups": 4}
VAE |= {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2, "sample_size": 32}


def tokenizer(length=512):
    """A token for each byte."""
    bytes_ = Tokenizer(
        models.BPE({byte: at for at, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    bytes_.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytes_,
        pad_token="<|endoftext|>",
        extra_special_tokens=["<|im_start|>", "<|im_end|>"],
        chat_template=TEMPLATE,
        model_max_length=length,
    )


def _loud(transformer):
    """With its usual weights, a random transformer barely hears its prompt."""
    for name, parameter in transformer.named_parameters():
        if "modulation" in name or "norm.linear" in name or "norm1" in name or "to_v." in name or "add_v_proj" in name:
            parameter.data *= 4
        elif name.endswith(("norm_q.weight", "norm_k.weight", "norm_added_q.weight", "norm_added_k.weight")):
            parameter.data *= 2
    return transformer.eval()


def _vae():
    vae = diffusers.AutoencoderKLFlux2(**VAE).eval()
    vae.bn.running_mean.normal_()
    vae.bn.running_var.uniform_(0.5, 2)
    return vae


def klein(distilled=True):
    torch.manual_seed(0)
    return diffusers.Flux2KleinPipeline(
        transformer=_loud(
            diffusers.Flux2Transformer2DModel(
                **BLOCKS, joint_attention_dim=48, axes_dims_rope=(4, 4, 4, 4), guidance_embeds=False
            )
        ),
        text_encoder=transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**QWEN, num_hidden_layers=29)).eval(),
        tokenizer=tokenizer(),
        vae=_vae(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        is_distilled=distilled,
    )


def flux1(dev=True):
    torch.manual_seed(0)
    clip = {"vocab_size": 272, "hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    t5 = transformers.T5Config(vocab_size=272, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    return diffusers.FluxPipeline(
        transformer=_loud(
            diffusers.FluxTransformer2DModel(
                **BLOCKS, joint_attention_dim=16, axes_dims_rope=(4, 6, 6), pooled_projection_dim=8, guidance_embeds=dev
            )
        ),
        text_encoder=transformers.CLIPTextModel(
            transformers.CLIPTextConfig(**clip, num_hidden_layers=1, bos_token_id=0, eos_token_id=256)
        ).eval(),
        tokenizer=tokenizer(77),
        text_encoder_2=transformers.T5EncoderModel(t5).eval(),
        tokenizer_2=tokenizer(),
        vae=diffusers.AutoencoderKL(**VAE, shift_factor=0.3, scaling_factor=0.7).eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=dev),
    )


def flux3(distilled=True):
    torch.manual_seed(0)
    rope = {"rope_type": "default", "rope_theta": 10000, "mrope_section": [2, 1, 1]}
    vision = {"depth": 1, "num_heads": 2, "hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 16}
    config = transformers.Qwen3VLConfig(
        text_config=QWEN | {"num_hidden_layers": 34, "rope_parameters": rope},
        vision_config=vision | {"deepstack_visual_indexes": []},
    )
    blocks = diffusers.Flux3DistilledAutoBlocks() if distilled else diffusers.Flux3AutoBlocks()
    blocks.sub_blocks.pop("prompt_upsampler")
    pipeline = blocks.init_pipeline()
    pipeline.update_components(
        transformer=_loud(
            diffusers.Flux3Transformer2DModel(
                **BLOCKS, joint_attention_dim=128, axes_dims_rope=(4, 4, 4, 4), cond_in_channels=16, flow_map=distilled
            )
        ),
        text_encoder=transformers.Qwen3VLForConditionalGeneration(config).eval(),
        tokenizer=transformers.Qwen3VLProcessor(
            transformers.Qwen2VLImageProcessor(), tokenizer(), transformers.Qwen3VLVideoProcessor(), TEMPLATE
        ),
        vae=_vae(),
    )
    return pipeline


FAMILIES = {
    "klein": klein,
    "klein-base": lambda: klein(distilled=False),
    "flux1-dev": flux1,
    "flux1-schnell": lambda: flux1(dev=False),
    "flux3": flux3,
    "flux3-base": lambda: flux3(distilled=False),
}
_FOLDERS = tempfile.TemporaryDirectory()


@cache
def peer(family):
    pipeline = FAMILIES[family]()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@cache
def saved(family):
    """The folder that diffusers writes. Copy it before changing it."""
    peer(family).save_pretrained(f"{_FOLDERS.name}/{family}")
    return Path(_FOLDERS.name, family)


@cache
def loaded(family):
    return load(saved(family))


def random_lora(transformer, path=None, rank=2):
    """A strong LoRA on every linear layer of the blocks, under diffusers' names."""
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, layer in transformer.named_modules():
        if isinstance(layer, torch.nn.Linear) and "blocks." in name:
            for factor, shape in (("A", (rank, layer.in_features)), ("B", (layer.out_features, rank))):
                tensors[f"transformer.{name}.lora_{factor}.weight"] = 0.15 * torch.randn(shape, generator=generator)
    if path:
        save_file(tensors, path)
    return tensors


@cache
def with_adapter(family):
    random_lora(peer(family).transformer, path := f"{_FOLDERS.name}/{family}.safetensors")
    return load(saved(family), grounding=path)
