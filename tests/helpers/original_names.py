"""diffusers' tensors under the names that Stability AI's, OpenCLIP's and Kohya's code give them."""

import re

import torch

RESNET = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
UNET_ENDS = {
    "conv_in": "input_blocks.0.0",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
}


def replaced(name, pairs):
    for new, old in pairs.items():
        name = name.replace(new, old)
    return name


def unet_name(name, unet):
    block = re.fullmatch(r"(down|mid|up)_blocks?\.(?:(\d)\.)?(\w+)\.(\d)\.(.*)", name)
    if not block:
        return replaced(name, UNET_ENDS)
    way, level, kind, index, rest = block[1], int(block[2] or 0), block[3], int(block[4]), block[5]
    rest = replaced(rest, RESNET) if kind == "resnets" else rest
    if way == "mid":
        return f"middle_block.{1 if kind == 'attentions' else 2 * index}.{rest}"
    if kind == "downsamplers":
        return f"input_blocks.{3 * level + 3}.0.{rest.replace('conv', 'op')}"
    if kind == "upsamplers":
        return f"output_blocks.{3 * level + 2}.{1 + hasattr(unet.up_blocks[level], 'attentions')}.{rest}"
    place = f"input_blocks.{3 * level + index + 1}" if way == "down" else f"output_blocks.{3 * level + index}"
    return f"{place}.{int(kind == 'attentions')}.{rest}"


def controlnet_tensors(control, prefix):
    hint, last = "controlnet_cond_embedding", len(control.controlnet_cond_embedding.blocks) + 1
    ends = {f"{hint}.conv_in": "input_hint_block.0", f"{hint}.conv_out": f"input_hint_block.{2 * last}"}
    ends |= {f"{hint}.blocks.{number - 1}": f"input_hint_block.{2 * number}" for number in range(1, last)}
    ends |= {"controlnet_mid_block": "middle_block_out.0"}
    return {
        prefix
        + unet_name(re.sub(r"controlnet_down_blocks\.(\d+)", r"zero_convs.\1.0", replaced(name, ends)), control): tensor
        for name, tensor in control.state_dict().items()
    }


def vae_tensors(vae):
    top, tensors = len(vae.decoder.up_blocks) - 1, {}
    for name, tensor in vae.state_dict().items():
        if "attentions" in name and tensor.ndim == 2:
            tensor = tensor[..., None, None]
        name = re.sub(r"up_blocks\.(\d)", lambda level: f"up.{top - int(level[1])}", name)
        pairs = {"mid_block.resnets.0": "mid.block_1", "mid_block.resnets.1": "mid.block_2", "down_blocks": "down"}
        pairs |= {
            "mid_block.attentions.0": "mid.attn_1",
            "resnets": "block",
            "samplers.0": "sample",
            "to_out.0": "proj_out",
        }
        pairs |= {"to_": "", "group_norm": "norm", "conv_norm_out": "norm_out", "conv_shortcut": "nin_shortcut"}
        tensors[replaced(name, pairs)] = tensor
    return tensors


def open_clip_tensors(encoder):
    state = {name.removeprefix("text_model."): tensor for name, tensor in encoder.state_dict().items()}
    pairs = {"encoder.layers": "transformer.resblocks", "final_layer_norm": "ln_final", "layer_norm": "ln_"}
    pairs |= {"fc1": "c_fc", "fc2": "c_proj", "self_attn": "attn", "q_proj.": "in_proj_"}
    pairs |= {"embeddings.position_embedding.weight": "positional_embedding", "embeddings.": ""}
    tensors = {"logit_scale": torch.ones(())}
    for name, tensor in state.items():
        if "q_proj" in name:
            tensor = torch.cat([state[name.replace("q_proj", f"{letter}_proj")] for letter in "qkv"])
        if name == "text_projection.weight":
            name, tensor = "text_projection", tensor.T
        if "k_proj" not in name and "v_proj" not in name:
            tensors[replaced(name, pairs)] = tensor
    return tensors


def single_file_tensors(model, open_clip=False):
    unet, encoders = model.unet.module, list(model.text.modules.values())
    clip = {f"transformer.text_model.{name}": tensor for name, tensor in encoders[0].state_dict().items()}
    clip["transformer.text_model.embeddings.position_ids"] = torch.arange(77.0)[None]
    parts = {
        "model.diffusion_model": {unet_name(name, unet): tensor for name, tensor in unet.state_dict().items()},
        "first_stage_model": vae_tensors(model.vae.module),
    }
    if len(encoders) == 2:
        parts |= {"conditioner.embedders.0": clip, "conditioner.embedders.1.model": open_clip_tensors(encoders[1])}
    else:
        parts |= {"cond_stage_model.model": open_clip_tensors(encoders[0])} if open_clip else {"cond_stage_model": clip}
    tensors = {f"{part}.{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
    return packed(tensors | {"betas": torch.ones(1000), "model_ema.decay": torch.ones(())})


def packed(tensors):
    return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
