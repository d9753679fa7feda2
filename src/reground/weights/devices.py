"""Choosing the device and the precision for the hardware at hand."""

import ctypes
import platform

import torch

from reground.errors import InputError
from reground.spec.source import DTypeName
from reground.spec.values import quoted


def choose_device(name: str | torch.device | None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kinds = [kind for kind, available in present.items() if available]
    kind, _, index = str(name or kinds[0]).partition(":")
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if kind not in kinds or index not in ("", *map(str, range(count))):
        raise InputError(f"This machine has no device {quoted(str(name))}. Choose from: {', '.join(kinds)}.", "device")
    return torch.device(name or kind)


def choose_dtype(name: DTypeName | None, device: torch.device) -> torch.dtype:
    if name:
        return getattr(torch, name)
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated bfloat16, as on a T4 or most CPUs, is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "mps" or torch.cpu._is_avx512_bf16_supported()


def prepare_heap(latents: torch.Tensor) -> None:
    """Call before a pass. glibc keeps too much freed memory after large passes, and too little between small ones."""
    if not latents.is_cpu or platform.libc_ver()[0] != "glibc":
        return
    if latents[0, 0].numel() >= 48**2:
        ctypes.CDLL(None).malloc_trim(0)  # 0.5 GB for SD, in pieces too small to use
    else:
        # It keeps twice the largest block under 32 MiB that was freed (see mallopt), which spares page faults.
        latents.new_empty(31 * 2**20, dtype=torch.uint8)
