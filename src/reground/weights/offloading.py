"""Model offloading: only the part of a model that is at work is on the device."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


def enable_offloading(parts: Sequence[Sequence[nn.Module]], device: torch.device) -> None:
    """Calling any layer moves its part and its inputs to `device`, and the part before it back to the CPU.

    accelerate's hooks see only a model's own `forward`, and we call the layers one by one.
    """
    resident = nn.ModuleList()

    @torch.inference_mode(False)  # weights moved in that mode could not take part in guidance
    def before_layer(part: nn.ModuleList, _: nn.Module, *inputs: Any) -> Any:
        nonlocal resident
        if part is not resident:
            resident.cpu()
            resident = part.to(device)
        return tree_map_only(Tensor, lambda tensor: tensor.to(device), inputs)

    for part in map(nn.ModuleList, parts):
        for layer in part.modules():
            layer.register_forward_pre_hook(partial(before_layer, part), with_kwargs=True, prepend=True)
