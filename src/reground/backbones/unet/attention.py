"""Attention that can be watched: fused by default, with explicit maps only where a probe asks for them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from diffusers.models.attention_processor import Attention
from torch import Tensor

from reground.backbones.kernels import fused_attention
from reground.backbones.maps import Grid, Kind


class Tap(NamedTuple):
    """One of the three attentions of a transformer block."""

    layer: str
    kind: Kind


class KeysValues(NamedTuple):
    """Each is (batch, heads, tokens, head width)."""

    keys: Tensor
    values: Tensor


class AllMapsTaken(Exception):
    """Ends a pass whose output nobody needs."""


@dataclass
class Probe:
    """What one pass through the U-Net records and edits.

    `maps` receives float32 probabilities of shape (batch, heads, rows, columns, keys).
    `edit` may change the scaled logits, of that shape, of the kinds of attention in `edited`.
    """

    taps: Collection[Tap] = ()
    edited: Collection[Kind] = ()
    edit: Callable[[Tap, Tensor], Tensor] | None = None
    stop_early: bool = False
    maps: dict[Tap, Tensor] = field(default_factory=dict)

    def watches(self, tap: Tap) -> bool:
        return tap in self.taps or tap.kind in self.edited

    def softmax(self, tap: Tap, logits: Tensor, mask: Tensor | None) -> Tensor:
        if self.edit and tap.kind in self.edited:
            logits = self.edit(tap, logits)
        probabilities = (logits if mask is None else logits + mask).softmax(-1)
        if tap in self.taps:
            self.maps[tap] = probabilities
            if self.stop_early and len(self.maps) == len(self.taps):
                raise AllMapsTaken
        return probabilities


def keys_values(layer: Attention, tokens: Tensor) -> KeysValues:
    return KeysValues(_split_heads(layer, layer.to_k(tokens)), _split_heads(layer, layer.to_v(tokens)))


def attend(
    layer: Attention,
    x: Tensor,
    source: KeysValues,
    tap: Tap,
    grid: Grid,
    probe: Probe | None,
    mask: Tensor | None = None,
) -> Tensor:
    """What the image tokens `x`, of shape (batch, cells, channels), read from `source`."""
    queries = _split_heads(layer, layer.to_q(x))
    if probe and probe.watches(tap):
        logits = (queries.float() * layer.scale) @ source.keys.float().mT
        probabilities = probe.softmax(
            tap, logits.unflatten(2, grid), None if mask is None else mask.unflatten(2, grid)
        ).flatten(2, 3)
        read = probabilities.to(x.dtype) @ source.values
    else:
        read = fused_attention(queries, source.keys, source.values, mask)
    return layer.to_out[0](read.transpose(1, 2).flatten(2))


def _split_heads(layer: Attention, tokens: Tensor) -> Tensor:
    return tokens.unflatten(2, (layer.heads, -1)).transpose(1, 2)
