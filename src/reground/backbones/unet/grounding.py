"""GLIGEN's grounding tokens: one for each box, made from its phrase and its corners."""

from collections.abc import Mapping, Sequence

import torch
from diffusers.models.embeddings import GLIGENTextBoundingboxProjection
from torch import Tensor

from reground.spec.boxes import Box
from reground.spec.scene import GROUNDING_SLOTS


def is_grounding_weight(name: str) -> bool:
    return ".fuser." in name or "position_net." in name


def box_features(boxes: Tensor) -> Tensor:
    """64 Fourier features of each box. Always float32: in bfloat16 they are off by up to 0.23."""
    frequencies = 100 ** (torch.arange(8, device=boxes.device, dtype=torch.float32) / 8)
    angles = frequencies[:, None] * boxes.float()[:, None, :]
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(1)


def grounding_tokens(
    net: GLIGENTextBoundingboxProjection,
    phrases: Tensor,
    layouts: Sequence[Sequence[Box]],
    slots: int = GROUNDING_SLOTS,
    references: Mapping[int, Tensor] | None = None,
) -> Tensor:
    """Tokens of shape (layouts, slots, channels). `phrases` has one row of features for each box, in order.

    A text-and-image model has a second set of slots, for the features of `references`, by the same rows.
    """
    nowhere = net.null_position_feature
    boxes = torch.tensor([box for layout in layouts for box in layout], device=nowhere.device).reshape(-1, 4)
    places = torch.cat([nowhere[None], box_features(boxes).to(nowhere)])
    rows = iter(range(1, len(places)))
    index = torch.tensor(
        [[next(rows) for _ in layout] + [0] * (slots - len(layout)) for layout in layouts], device=nowhere.device
    )

    def tokens(linears: torch.nn.Module, nothing: Tensor, features: Sequence[Tensor] | Tensor) -> Tensor:
        return linears(torch.cat([torch.stack([row.to(places) for row in (nothing, *features)]), places], 1))[index]

    if not hasattr(net, "linears_image"):
        return tokens(net.linears, net.null_positive_feature, phrases)
    pictures = [(references or {}).get(row, net.null_image_feature) for row in range(len(phrases))]
    return torch.cat(
        [
            tokens(net.linears_text, net.null_text_feature, phrases),
            tokens(net.linears_image, net.null_image_feature, pictures),
        ],
        1,
    )
