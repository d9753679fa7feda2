"""The names that Stability AI's code gives the layers of a U-Net or a ControlNet, as LoRAs and single files do."""

from collections.abc import Iterator
from typing import Any

from torch import nn

_ENDS = {
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
    "controlnet_mid_block": "middle_block_out.0",
}
_INSIDE = {
    "ResnetBlock2D": {
        "norm1": "in_layers.0",
        "conv1": "in_layers.2",
        "time_emb_proj": "emb_layers.1",
        "norm2": "out_layers.0",
        "conv2": "out_layers.3",
        "conv_shortcut": "skip_connection",
    },
    "Downsample2D": {"conv": "op"},
}


def original_layers(net: Any) -> dict[str, nn.Module]:
    layers = {_ENDS[name]: layer for name, layer in net.named_modules() if name in _ENDS}
    for prefix, block in _blocks(net):
        renamed = _INSIDE.get(type(block).__name__, {})
        layers |= {f"{prefix}.{renamed.get(name, name)}".rstrip("."): layer for name, layer in block.named_modules()}
    return layers


def _blocks(net: Any) -> Iterator[tuple[str, nn.Module]]:
    inputs, outputs = [[net.conv_in]], []
    for stage in net.down_blocks:
        inputs += _pairs(stage) + [[downsampler] for downsampler in stage.downsamplers or ()]
    for stage in getattr(net, "up_blocks", ()):
        outputs += _pairs(stage)
        outputs[-1] += stage.upsamplers or ()
    groups = {"middle_block": [block for pair in _pairs(net.mid_block) for block in pair]}
    groups |= {f"input_blocks.{number}": group for number, group in enumerate(inputs)}
    groups |= {f"output_blocks.{number}": group for number, group in enumerate(outputs)}
    groups |= {f"zero_convs.{at}": [conv] for at, conv in enumerate(getattr(net, "controlnet_down_blocks", ()))}
    for name, group in groups.items():
        yield from ((f"{name}.{index}", block) for index, block in enumerate(group))
    if hint := getattr(net, "controlnet_cond_embedding", None):
        for index, conv in enumerate([hint.conv_in, *hint.blocks, hint.conv_out]):
            yield f"input_hint_block.{2 * index}", conv  # with an activation between each two


def _pairs(stage: Any) -> list[list[nn.Module]]:
    """Each residual block, with the transformer after it if there is one."""
    return [[resnet, *getattr(stage, "attentions", ())[at : at + 1]] for at, resnet in enumerate(stage.resnets)]
