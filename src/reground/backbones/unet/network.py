"""Our walk through diffusers' U-Net. It reads the layers and never changes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from diffusers import ControlNetModel, UNet2DConditionModel
from torch import Tensor, nn

from reground.backbones.maps import Layer
from reground.backbones.unet.attention import KeysValues, Probe, Tap
from reground.backbones.unet.block import Context, context_keys_values, repeat_batch, run_block
from reground.backbones.unet.text import Encoded
from reground.backbones.upsampling import upsample
from reground.spec.settings import Wiring

# The values of a config that the walk below handles. A key that is absent or None is always fine.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
    "mid_block_type": ("UNetMidBlock2DCrossAttn",),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    "attention_type": ("default", "gated", "gated-text-image"),
    "time_embedding_type": ("positional",),
    "center_input_sample": (False,),
    "dual_cross_attention": (False,),
    "global_pool_conditions": (False,),
    "only_cross_attention": (False,),
    "addition_embed_type": ("text_time",),
    "class_embed_type": (),
    "cross_attention_norm": (),
    "encoder_hid_dim": (),
    "num_class_embeds": (),
    "time_embedding_act_fn": (),
}


def unsupported_features(config: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} = {value}"
        for key, supported in _SUPPORTED.items()
        for value in (config[key] if isinstance(config.get(key), list) else [config.get(key)])
        if value is not None and value not in supported
    ]


class Network:
    """The way down and the middle, which a U-Net and a ControlNet have in common."""

    def __init__(self, module: UNet2DConditionModel | ControlNetModel) -> None:
        self.module: Any = module
        self._names = {child: name for name, child in self.module.named_modules()}
        self.layers = tuple(self._layers())

    def _layers(self) -> Iterator[Layer]:
        deepest = len(self.module.down_blocks) - 1
        for name in self._names.values():
            parts = name.split(".")
            if parts[-2:-1] == ["transformer_blocks"]:
                if parts[0] == "mid_block":
                    yield Layer(name, "mid", deepest)
                elif parts[0] == "down_blocks":
                    yield Layer(name, "down", int(parts[1]))
                else:
                    yield Layer(name, "up", deepest - int(parts[1]))

    def context(
        self, text: Encoded, boxes: Tensor | None = None, wiring: Wiring = "parallel", size: tuple[int, int] = (0, 0)
    ) -> Context:
        """Conditioning from prompts, grounding tokens (batch, tokens, channels) and, for SDXL, the image's size."""
        net, states = self.module, text.states.to(self.module.dtype)
        cached: dict[Tap, KeysValues] = {}
        for layer in self.layers:
            cached |= context_keys_values(net.get_submodule(layer.name), layer.name, states, boxes)
        context = Context(cached, wiring)
        if len(set(text.lengths)) > 1:
            beyond = torch.arange(states.shape[1]) >= torch.tensor(text.lengths)[:, None, None, None]
            context = replace(context, padding=torch.where(beyond, -torch.inf, 0.0).to(states))
        if text.summaries is None:
            return context
        # The original size, the corner of a crop from it, and the target size
        framing = net.add_time_proj(torch.tensor([*size[::-1], 0, 0, *size[::-1]], device=states.device))
        added = torch.cat([text.summaries, framing.flatten().expand(len(states), -1)], 1)
        return replace(context, added_to_time=net.add_embedding(added.to(states.dtype)))

    def _enter(self, latents: Tensor, timesteps: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        net = self.module
        x = net.conv_in(latents.to(net.conv_in.weight.dtype, memory_format=torch.channels_last))
        time = net.time_embedding(net.time_proj(timesteps.reshape(-1)).to(x.dtype), context.guidance)
        return (
            (x, time)
            if context.added_to_time is None
            else (repeat_batch(x, context.rows), time + context.added_to_time)
        )

    def _descend(self, x: Tensor, time: Tensor, context: Context, probe: Probe | None) -> list[Tensor]:
        """The skip connections, and last the output of the middle block."""
        features = [x]
        for stage in self.module.down_blocks:
            for index, resnet in enumerate(stage.resnets):
                x = self._transform(stage, index, resnet(x, time), context, probe)
                features.append(x)
            for downsampler in stage.downsamplers or ():
                x = downsampler(x)
                features.append(x)
        middle = self.module.mid_block
        x = self._transform(middle, 0, middle.resnets[0](x, time), context, probe)
        return [*features, middle.resnets[1](x, time)]

    def _transform(self, stage: Any, index: int, x: Tensor, context: Context, probe: Probe | None) -> Tensor:
        if not hasattr(stage, "attentions"):
            return x
        transformer, grid = stage.attentions[index], (x.shape[2], x.shape[3])
        tokens = _project(transformer.proj_in, transformer.norm(x).flatten(2).mT)
        for block in transformer.transformer_blocks:
            tokens = run_block(block, self._names[block], tokens, grid, context, probe)
        return _project(transformer.proj_out, tokens).mT.unflatten(2, grid) + repeat_batch(x, len(tokens))


class UNet(Network):
    def __call__(
        self,
        latents: Tensor,
        timesteps: Tensor,
        context: Context,
        probe: Probe | None = None,
        control: Sequence[Tensor] = (),
        deep: list[Tensor] | None = None,
    ) -> Tensor:
        """The float32 prediction for each row of `context`. Fewer `latents` are repeated to fill the rows.

        An empty `deep` receives all that is computed before the last layer, and a full one stands in for that work
        (DeepCache, Ma et al., 2024).
        """
        net, deep = self.module, [] if deep is None else deep
        entry, time = self._enter(latents, timesteps, context)
        if not deep:
            skips = self._descend(entry, time, context, probe)
            if control:
                skips = [
                    repeat_batch(skip, context.rows) + residual for skip, residual in zip(skips, control, strict=True)
                ]
            deep += [self._ascend(skips[1:], time, context, probe), *control[:1]]
        last = net.up_blocks[-1]
        x = torch.cat([deep[0], sum(deep[1:], repeat_batch(entry, context.rows))], 1)
        x = self._transform(last, -1, last.resnets[-1](x, time), context, probe)
        return net.conv_out(net.conv_act(net.conv_norm_out(x))).float()

    def _ascend(self, skips: list[Tensor], time: Tensor, context: Context, probe: Probe | None) -> Tensor:
        """The way up from the middle block's output, which ends `skips`, for as long as they last."""
        x = skips.pop()
        for stage in self.module.up_blocks:
            for index, resnet in enumerate(stage.resnets[: len(skips)]):
                x = torch.cat([x, repeat_batch(skips.pop(), len(x))], 1)
                x = self._transform(stage, index, resnet(x, time), context, probe)
            for upsampler in stage.upsamplers or ():
                x = upsample(upsampler, x, skips[-1].shape[2:])
        return x


def _project(layer: nn.Linear | nn.Conv2d, tokens: Tensor) -> Tensor:
    """A linear layer or a 1 x 1 convolution, applied to tokens."""
    return nn.functional.linear(tokens, layer.weight.flatten(1), layer.bias)
