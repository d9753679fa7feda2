"""The speed and memory of both backbones on this machine's GPU, as one table. It needs no download."""

import gc
import sys
from collections.abc import Callable

import flux_speed
import speed
import torch
from full_size import save_checkpoint
from racing import print_heading

# Flags of speed.py
UNET_ROWS = (
    "--rows half same bind --steps 50",
    "--rows half same --steps 50 --size 768 512 --boxes 30",
    "--rows half --steps 20",
    "--rows half --steps 20 --size 1024 1024 --repeats 1",
    "--rows half --steps 20 --batch 8 --repeats 1",
    "--rows fast refocus",
    "--rows offload memory --steps 20 --repeats 1",
    "--rows shapes --layouts 64 --repeats 0",
    "--rows command --steps 4 --boxes 1 --repeats 0",
)


def attempt(name: str, work: Callable[..., None], *arguments: object) -> bool:
    """A row that fails, as on a small card, does not cost the others."""
    gc.collect()
    torch.cuda.empty_cache()
    try:
        work(*arguments)
    except Exception as error:
        print(f"| {name} failed: {type(error).__name__}: {' '.join(str(error).split())[:200]} | | | | |", flush=True)
        return isinstance(error, torch.OutOfMemoryError)
    return True


@torch.no_grad()
def transformer(device: torch.device) -> None:
    peer = flux_speed.klein(device, share=1)
    for side in (512, 1024):
        flux_speed.speed(peer, side, steps=4, repeats=2)
    flux_speed.memory(peer, 1024)


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device. On a CPU, run benchmarks/speed.py.")
    runs = [speed.parse(flags.split()) for flags in UNET_ROWS]
    device = runs[0].device
    with device:
        save_checkpoint(runs[0].checkpoint)
    print_heading(device)
    done = [attempt(row, speed.ROWS[row], options) for options in runs for row in options.rows]
    return int(not all([*done, attempt("klein", transformer, device)]))


if __name__ == "__main__":
    sys.exit(main())
