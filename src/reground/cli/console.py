"""Progress and warnings, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from reground.errors import InputError

FAILED_STATUS = 3  # the work was done, but an image failed verification


def progress_bar(total: int, unit: str = "step") -> Any:
    """Shown only on a terminal."""
    from tqdm import tqdm

    return tqdm(total=total, unit=unit, disable=None, leave=False, file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(f"reground: warning: {warning}", file=sys.stderr)


def check_count(count: int, most: int) -> None:
    if not 1 <= count <= most:
        raise InputError(f"-n is {count}. Use a number from 1 to {most}.")
