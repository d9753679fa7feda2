"""Rows of the performance table. Two sides take turns, and a row is the ratio of their medians."""

import platform
import statistics
import time
from collections.abc import Callable

import diffusers
import torch


def print_heading(device: torch.device) -> None:
    hardware = f"{platform.machine()}, {torch.get_num_threads()} {torch.backends.cpu.get_cpu_capability()} threads"
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        hardware = f"{card.name}, {card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}; {hardware}"
    print(f"{hardware}; torch {torch.__version__}, diffusers {diffusers.__version__}\n")
    print("| Work | Peer | ReGround | Ratio | First runs |\n| --- | --- | --- | --- | --- |", flush=True)


def race[Made](label: str, repeats: int, theirs: Callable[[], Made], ours: Callable[[], Made]) -> list[Made]:
    """Print a row, and return what each side made. The first runs count only if there are no `repeats`."""
    seconds, made = ([], []), [None, None]
    for _ in range(1 + repeats):
        for side, run in enumerate((theirs, ours)):
            started, made[side] = time.perf_counter(), run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[side].append(time.perf_counter() - started)
    peer, us = (statistics.median(times[1:] or times) for times in seconds)
    first = ", ".join(f"{times[0]:.3g} s" for times in seconds)
    print(f"| {label} | {peer:.3g} s | {us:.3g} s | {peer / us:.2f}x | {first} |", flush=True)
    return made
