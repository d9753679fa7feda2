"""The grounded transformer block, run on the checkpoint's own layers in either wiring."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from diffusers.models.attention import BasicTransformerBlock, FeedForward, GatedSelfAttentionDense
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from reground.backbones.maps import Grid, Kind
from reground.backbones.unet.attention import KeysValues, Probe, Tap, attend, keys_values
from reground.spec.settings import Wiring

RECOMPUTED_VALUES = 2**19  # of one image, in a layer's input


@dataclass(frozen=True)
class Context:
    """What a pass is conditioned on. These keys and values are the same at every step, so they are computed once."""

    cached: Mapping[Tap, KeysValues] = field(repr=False)
    wiring: Wiring = "parallel"
    gate: float = 1.0
    added_to_time: Tensor | None = field(default=None, repr=False)  # SDXL's summary of the prompt and the size
    guidance: Tensor | None = field(default=None, repr=False)  # the scale, embedded, for a latent consistency model
    masks: Mapping[tuple[Kind, Grid], Tensor] = field(default_factory=dict, repr=False)  # (rows, 1, cells, keys)

    padding: Tensor | None = field(default=None, repr=False)  # (rows, 1, 1, tokens): -inf past a shorter prompt

    @property
    def rows(self) -> int:
        return len(next(iter(self.cached.values())).keys)

    def select(self, index: slice | Tensor) -> "Context":
        cached = {tap: KeysValues(k[index], v[index]) for tap, (k, v) in self.cached.items()}
        added = None if self.added_to_time is None else self.added_to_time[index]
        masks = {place: mask[index] for place, mask in self.masks.items()}
        padding = None if self.padding is None else self.padding[index]
        return replace(self, cached=cached, added_to_time=added, masks=masks, padding=padding)

    def mask(self, kind: Kind, grid: Grid) -> Tensor | None:
        mask = self.masks.get((kind, grid))
        if kind != "cross" or self.padding is None:
            return mask
        return self.padding.expand(-1, -1, grid[0] * grid[1], -1) if mask is None else self.padding + mask


def context_keys_values(
    block: BasicTransformerBlock, name: str, text: Tensor, boxes: Tensor | None
) -> dict[Tap, KeysValues]:
    """The keys and values of the prompt's tokens and, if there are any, of the grounding tokens."""
    cached = {Tap(name, "cross"): keys_values(block.attn2, text)}
    if boxes is not None:
        fuser = block.fuser
        cached[Tap(name, "grounding")] = keys_values(fuser.attn, fuser.norm1(fuser.linear(boxes)))
    return cached


def run_block(
    block: BasicTransformerBlock, name: str, x: Tensor, grid: Grid, context: Context, probe: Probe | None = None
) -> Tensor:
    """Condition image tokens `x` of shape (batch, cells, channels) on the boxes and the prompt."""
    normed = block.norm1(x)
    x = x + attend(block.attn1, normed, keys_values(block.attn1, normed), Tap(name, "self"), grid, probe)
    x = repeat_batch(x, context.rows)

    grounding, cross = Tap(name, "grounding"), Tap(name, "cross")
    grounded = x
    if context.gate and grounding in context.cached:
        grounded = _fuse(block.fuser, x, grounding, grid, context, probe)
    # ReGround: the prompt is matched against features that the boxes have not yet changed.
    query = x if context.wiring == "parallel" else grounded
    mask = context.mask("cross", grid)
    x = grounded + attend(block.attn2, block.norm2(query), context.cached[cross], cross, grid, probe, mask)
    return x + _feed_forward(block.ff, block.norm3(x))


def _fuse(
    fuser: GatedSelfAttentionDense, x: Tensor, tap: Tap, grid: Grid, context: Context, probe: Probe | None
) -> Tensor:
    """GLIGEN's gated self-attention. It discards the grounding tokens' outputs, so only cells make queries."""
    normed = fuser.norm1(x)
    cells, boxes = keys_values(fuser.attn, normed), context.cached[tap]
    joined = KeysValues(torch.cat([cells.keys, boxes.keys], 2), torch.cat([cells.values, boxes.values], 2))
    read = attend(fuser.attn, normed, joined, tap, grid, probe, context.mask("grounding", grid))
    x = x + context.gate * fuser.alpha_attn.tanh() * read
    return x + context.gate * fuser.alpha_dense.tanh() * _feed_forward(fuser.ff, fuser.norm2(x))


def _feed_forward(layer: FeedForward, x: Tensor) -> Tensor:
    """Large layers use gradient checkpointing, since the backward pass needs twelve times the input's memory."""
    if x.requires_grad and x.shape[1] * x.shape[2] >= RECOMPUTED_VALUES:
        return checkpoint(_geglu, layer, x, use_reentrant=False, preserve_rng_state=False)
    return _geglu(layer, x)


def _geglu(layer: FeedForward, x: Tensor) -> Tensor:
    """diffusers' `layer(x)`, with the two halves projected apart. That holds less memory, and is faster on a CPU."""
    inner, outer = layer.net[0].proj, layer.net[2]
    values, gates = zip(inner.weight.chunk(2), inner.bias.chunk(2), strict=True)
    return outer(F.gelu(F.linear(x, *gates)).mul_(F.linear(x, *values)))


def repeat_batch(x: Tensor, rows: int) -> Tensor:
    """The two branches of classifier-free guidance share one copy until their conditioning differs."""
    return x if len(x) == rows else torch.cat([x] * (rows // len(x)))
