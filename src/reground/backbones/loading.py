"""Loading a model into the backbone of its family."""

import torch

from reground.backbones.flux.loading import is_transformer, load_flux_backbone
from reground.backbones.protocol import Backbone
from reground.backbones.unet.loading import load_unet_backbone
from reground.spec.source import ModelSource


def load_model(
    source: ModelSource,
    device: str | torch.device | None = None,
    safety_checker: bool = True,
    offload: bool = False,
    expect_regions: bool = True,
) -> Backbone:
    """With `expect_regions`, a plain SD 1.x model gets the default grounding layers."""
    if is_transformer(source):
        return load_flux_backbone(source, device, offload)
    return load_unet_backbone(source, device, safety_checker, offload, expect_regions)
