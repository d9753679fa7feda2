"""Attention under a mask, with the queries split into groups that each need none.

diffusers hands `attention_mask` to PyTorch's attention. An object with `__torch_function__` takes that call over, as
PyTorch's own `CausalBias` does, so the library's blocks and processors stay as they are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from diffusers.models.attention_dispatch import _AttentionBackendRegistry
from torch import Tensor

from reground.backbones.kernels import fused_attention

# diffusers' other back ends refuse a mask or, worse, reduce it to a padding mask.
MASKING_BACKENDS = ("native", "_native_math", "_native_efficient", "_native_cudnn")
# Each group copies its keys, so splitting pays only for long sequences in few groups.
LEAST_SPLIT_TOKENS = 1024
MOST_GROUPS = 32


class Pattern(NamedTuple):
    """What one image's tokens attend to. Tokens of one kind share a row and a column of the bias."""

    bias: Tensor  # (softmaxes, kinds, kinds), added to the logits. Minus infinity hides a key
    shares: Tensor  # (softmaxes, kinds): each softmax's share of a query's output
    kinds: Tensor  # (tokens,)


@dataclass(frozen=True)
class Attention:
    """Passed as a mask, it has `attend` called on queries, keys and values of (batch, heads, tokens, width)."""

    attend: Callable[[Tensor, Tensor, Tensor], Tensor]
    ndim: ClassVar[int] = 4

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        return kwargs["attn_mask"].attend(kwargs["query"], kwargs["key"], kwargs["value"])


UNMASKED = Attention(fused_attention)


def unsuited_backend(transformer: Any) -> str | None:
    """The name of an attention back end in use that would not honour a mask."""
    active = _AttentionBackendRegistry.get_active_backend()[0]
    used = (processor._attention_backend or active for processor in transformer.attn_processors.values())
    return next((backend.value for backend in used if backend not in MASKING_BACKENDS), None)


def attention_mask(patterns: Sequence[Pattern], device: torch.device, dtype: torch.dtype) -> Tensor | Attention:
    """A batch's `attention_mask`. The patterns have equal numbers of tokens and of softmaxes."""
    # Autograd would keep every group's copy of the keys.
    if len(patterns[0].kinds) >= LEAST_SPLIT_TOKENS and not torch.is_grad_enabled():
        groups = [list(_groups(pattern, device, dtype)) for pattern in patterns]
        if max(map(len, groups)) <= MOST_GROUPS * len(patterns[0].bias):
            return Attention(partial(_attend_split, groups))
    biases = torch.stack([bias.to(dtype)[:, kinds][:, :, kinds] for bias, _, kinds in patterns], 1).to(device)
    if len(biases) == 1:
        return biases[0, :, None]
    shares = torch.stack([shares[:, kinds] for _, shares, kinds in patterns], 1).to(device, dtype)
    return Attention(partial(_attend_blended, biases[:, :, None], shares[:, :, None, :, None]))


def distinct_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The index of one row of each value, and each row's place in that list. `torch.unique` is far slower."""
    rows = matrix.contiguous().numpy()
    _, first, inverse = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    return torch.from_numpy(first), torch.from_numpy(inverse)


class _Group(NamedTuple):
    queries: Tensor
    keys: Tensor
    bias: Tensor | None
    share: float


def _groups(pattern: Pattern, device: torch.device, dtype: torch.dtype) -> Iterator[_Group]:
    """The queries that see the same keys, with those keys."""
    for bias, shares in zip(pattern.bias, pattern.shares, strict=True):
        examples, group_of_kind = distinct_rows(torch.cat([bias, shares[:, None]], 1))
        for group, kind in enumerate(examples):
            queries, row = (group_of_kind[pattern.kinds] == group).nonzero()[:, 0], bias[kind, pattern.kinds]
            keys = row.isfinite().nonzero()[:, 0]
            if len(queries) and shares[kind]:
                finite = row[None, None, None, keys].to(device, dtype) if row[keys].any() else None
                yield _Group(queries.to(device), keys.to(device), finite, float(shares[kind]))


def _attend_split(groups: Sequence[Sequence[_Group]], queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    # With tokens first, as they lie in memory, a gather copies whole rows.
    queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
    output = torch.zeros_like(queries)
    for image, image_groups in enumerate(groups):
        for group in image_groups:
            q, k, v = (
                part[image].index_select(0, tokens).transpose(0, 1)[None]
                for part, tokens in ((queries, group.queries), (keys, group.keys), (values, group.keys))
            )
            read = fused_attention(q, k, v, group.bias)
            output[image].index_add_(0, group.queries, read[0].transpose(0, 1), alpha=group.share)
    return output.transpose(1, 2)


def _attend_blended(biases: Tensor, shares: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    reads = [fused_attention(queries, keys, values, bias) for bias in biases]
    return (shares * torch.stack(reads)).sum(0)
