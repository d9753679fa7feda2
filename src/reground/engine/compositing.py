"""Pixels around a painted area: the smooth background behind it, and pasting a drawing so that no patch shows."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

BAND = 1 / 20  # of the canvas's longer side: how far around a hole its background is read
LEAST_OUTLIER = 10.0  # levels from the background, for a pixel to count as an object beside the hole
PLAIN = 4.0  # the standard deviation, in levels, below which a background has no texture to speak of
RIPPLE = (3.0, 8.0)  # levels from the drawn background, between which detail turns from the VAE's noise to the model's
MATTE = (24.0, 64.0)  # levels from the drawn background, between which a pixel turns from background to object


def as_levels(image: Image.Image) -> Tensor:
    """Float (channels, height, width), from 0 to 255."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).float()


def as_image(levels: Tensor) -> Image.Image:
    return Image.fromarray(levels.round().clamp(0, 255).byte().permute(1, 2, 0).numpy())


def background_around(picture: Tensor, hole: Tensor) -> tuple[Tensor, Tensor]:
    """The smooth background through a hole, and the pixels that it rests on: those nearby that are no object."""
    reach = math.ceil(BAND * max(hole.shape))
    near = F.max_pool2d(
        F.max_pool2d(hole[None].float(), (1, 2 * reach + 1), 1, (0, reach)), (2 * reach + 1, 1), 1, (reach, 0)
    )
    band = (near[0] > 0) & ~hole
    if not band.any():
        return torch.full_like(picture, 127.5), band
    plane = picture[:, band].median(1).values[:, None, None]
    for _ in range(3):
        distance = (picture - plane).abs().amax(0)
        support = band & (distance <= max(LEAST_OUTLIER, 3 * float(distance[band].median())))
        plane = _plane(picture, support)
    return _smooth_through(picture, support), support


def match_background(drawn: Tensor, source: Tensor, hole: Tensor, flat_model: bool) -> tuple[Tensor, Tensor]:
    """`drawn` with the source's background in place of its own, and how much of each pixel is an object."""
    (wanted, support), (_, unspilled) = background_around(source, hole), background_around(drawn, hole)
    if not (support := support & unspilled).any():
        return drawn, torch.ones_like(drawn[:1])
    made = _smooth_through(drawn, support)
    detail = drawn - made
    contrast = detail.abs().amax(0, keepdim=True)
    presence = _ramp(contrast, *MATTE)
    # An edge pixel is a blend, with as much of the object as it has of the contrast beside it.
    cover = presence * (contrast / (0.9 * F.max_pool2d(contrast, 5, 1, 2)).clamp(min=1)).clamp(max=1)
    # On a plain source, the VAE's ripples would show as a patch.
    texture = ((source - _plane(source, support))[:, support].std(correction=0) / PLAIN).clamp(max=1) ** 2
    meant = presence if flat_model else _ramp(contrast, *RIPPLE)  # other models draw shadows and pale objects
    return made + detail * meant.clamp(min=texture) + (1 - cover) * (wanted - made), cover


def _ramp(levels: Tensor, start: float, end: float) -> Tensor:
    return ((levels - start) / (end - start)).clamp(0, 1)


def _smooth_through(picture: Tensor, support: Tensor) -> Tensor:
    """A smooth surface through the pixels of `support`. It continues a gradient exactly."""
    plane = _plane(picture, support)
    return plane + _spread((picture - plane) * support, support[None].float())


def _plane(picture: Tensor, support: Tensor) -> Tensor:
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in support.shape), indexing="ij")
    basis = torch.stack([torch.ones_like(x), x, y], -1)
    fitted = torch.linalg.lstsq(basis[support], picture[:, support].T, driver="gelsd").solution
    return (basis @ fitted).permute(2, 0, 1)


def _spread(weighted: Tensor, weight: Tensor) -> Tensor:
    """Push-pull interpolation: each pixel takes the mean of the nearest weighted ones."""
    mean = weighted / weight.clamp(min=1e-9)
    if weight.numel() == 1:
        return mean
    coarse = _spread(*(F.avg_pool2d(part, 2, ceil_mode=True) for part in (weighted, weight)))
    coarse = F.interpolate(coarse[None], weight.shape[1:], mode="bilinear")[0]
    return torch.lerp(coarse, mean, (2 * weight).clamp(max=1))
