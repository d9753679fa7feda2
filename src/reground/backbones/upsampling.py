"""diffusers' upsampling layer, in four ninths of its arithmetic."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from diffusers.models.upsampling import Upsample2D
from torch import Tensor


def upsample(layer: Upsample2D, x: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """Repeating each cell 2 x 2 and then a 3 x 3 convolution equal one transposed 4 x 4 convolution.

    Its kernel is built at each call, which pays only for more cells than channels. Half precision would round it.
    """
    doubles = size is None or tuple(size) == (2 * x.shape[2], 2 * x.shape[3])
    if not (doubles and x.is_cpu and x.dtype == torch.float32 and x[:, 0].numel() >= x.shape[1]):
        return Upsample2D.forward(layer, x, size)
    conv = layer.get_submodule("conv")
    sums = F.avg_pool2d(conv.get_parameter("weight"), 2, stride=1, padding=1, divisor_override=1)
    return F.conv_transpose2d(x, sums.flip(2, 3).transpose(0, 1), conv.get_parameter("bias"), stride=2, padding=1)
