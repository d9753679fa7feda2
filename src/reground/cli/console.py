"""What commands share: progress and remarks on standard error, and kinds of flags."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reground.errors import InputError

FAILED_STATUS = 3  # the work was done, but an image failed verification


def progress_bar(total: int, unit: str = "step") -> Any:
    """Shown only on a terminal."""
    from tqdm import tqdm

    return tqdm(total=total, unit=unit, disable=None, leave=False, file=sys.stderr)


def say(remark: object) -> None:
    print(f"reground: {remark}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        say(f"warning: {warning}")


def add_repeatable(group: Any, flag: str, metavar: str | tuple[str, ...], text: str, type: type = str) -> None:
    """With several names in `metavar`, the flag takes as many values each time."""
    nargs, text = None if isinstance(metavar, str) else len(metavar), f"{text}; repeatable"
    group.add_argument(flag, nargs=nargs, type=type, action="append", default=[], metavar=metavar, help=text)


def add_output(group: Any, metavar: str, text: str = "", default: str | None = None) -> None:
    group.add_argument("-o", "--output", type=Path, default=default, metavar=metavar, help=text or f"default {default}")


def check_count(count: int, most: int) -> None:
    if not 1 <= count <= most:
        raise InputError(f"-n is {count}. Use a number from 1 to {most}.")
