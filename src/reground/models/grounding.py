"""GLIGEN's grounding tokens: one for each box, made from its phrase and its corners."""

from collections.abc import Sequence

import torch
from diffusers.models.embeddings import GLIGENTextBoundingboxProjection
from torch import Tensor

from reground.relations import Box

# Empty slots are attended to like any other, so the number is part of the trained model.
SLOTS = 30


def is_grounding_weight(name: str) -> bool:
    return ".fuser." in name or name.startswith("position_net.")


def box_features(boxes: Tensor) -> Tensor:
    """64 Fourier features of each box. Always float32: in bfloat16 they are off by up to 0.23."""
    frequencies = 100 ** (torch.arange(8, device=boxes.device, dtype=torch.float32) / 8)
    angles = frequencies[:, None] * boxes.float()[:, None, :]
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(1)


def grounding_tokens(
    net: GLIGENTextBoundingboxProjection, phrases: Tensor, layouts: Sequence[Sequence[Box]], slots: int = SLOTS
) -> Tensor:
    """Tokens of shape (layouts, slots, channels). `phrases` has one row of features for each box, in order."""
    empty = torch.cat([net.null_positive_feature, net.null_position_feature])
    boxes = torch.tensor([box for layout in layouts for box in layout], device=empty.device).reshape(-1, 4)
    features = torch.cat([phrases.to(empty.dtype), box_features(boxes).to(empty.dtype)], 1)
    tokens = net.linears(torch.cat([empty[None], features]))
    rows = iter(range(1, len(tokens)))
    index = [[next(rows) for _ in layout] + [0] * (slots - len(layout)) for layout in layouts]
    return tokens[torch.tensor(index, device=empty.device)]
