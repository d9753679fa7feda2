"""Each image's random numbers. They are drawn on the CPU, so that a seed means the same on every device."""

import math
import zlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

MOST_VALUES = 2**24  # that wait on the device


def generator_for(seed: int) -> torch.Generator:
    """PyTorch's CPU generator reads only the low 32 bits, so the others are mixed into them."""
    high, low = divmod(seed, 2**32)
    return torch.Generator("cpu").manual_seed(low ^ zlib.crc32(high.to_bytes(8)) if high else low)


def noises(
    generators: Sequence[torch.Generator], shape: Sequence[int], device: torch.device, ahead: int = 1
) -> Iterator[Tensor]:
    """Batches of Gaussian noise, without end. Up to `ahead` of them go to the device in one copy."""
    ahead = max(1, min(ahead, MOST_VALUES // (len(generators) * math.prod(shape))))
    while True:
        drawn = [torch.randn(shape, generator=g, dtype=torch.float32) for _ in range(ahead) for g in generators]
        yield from torch.stack(drawn).to(device).split(len(generators))
