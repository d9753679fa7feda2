"""The command as a process of its own, which may be tuned in ways that a library call may not."""

import gc
import os
import sys
from pathlib import Path


def run() -> None:
    # Importing PyTorch and diffusers makes a million lasting objects. Searching them for garbage takes seconds.
    gc.set_threshold(10_000, 10, 1000)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        # PyTorch then asks for huge pages. Faulting small ones in takes a tenth of a large step on a CPU.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from reground.cli import main

    sys.exit(main())


if __name__ == "__main__":
    run()
