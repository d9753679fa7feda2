"""The command as a process of its own, which may be tuned in ways that a library call may not."""

import gc
import sys


def run() -> None:
    # Importing PyTorch and diffusers makes a million lasting objects. Searching them for garbage takes seconds.
    gc.set_threshold(10_000, 10, 1000)
    from reground.cli import main

    sys.exit(main())


if __name__ == "__main__":
    run()
