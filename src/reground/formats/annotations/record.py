"""What every annotation format comes down to."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reground.errors import InputError, blaming
from reground.spec.boxes import Box, area, clipped, in_fractions
from reground.spec.scene import tidy_text
from reground.spec.values import quoted

Size = tuple[int, int]  # width, height


@dataclass
class Annotated:
    """One image's objects. Boxes are fractions of the image."""

    name: str  # of the image file, which need not exist
    size: Size | None
    objects: list[tuple[str, Box]] = field(default_factory=list)
    caption: str | None = None
    left_out: list[str] = field(default_factory=list)  # a reason for each shape that is not among the objects

    def add(self, label: Any, corners: Sequence[Any], frame: Size | None = None) -> None:
        """An object by its corners in pixels, or in a `frame` of another size. It is clipped to the image."""
        x0, y0, x1, y1 = values = [number(corner) for corner in corners]
        if x1 < x0 or y1 < y0:
            raise InputError(f"The box {quoted(values)} ends before it begins. Mend it.")
        if label is None or not str(label).strip():
            raise InputError("An object has no class name. Give it one.")
        box = clipped(in_fractions((x0, y0, x1, y1), frame or self.size or (1, 1)))
        if area(box):
            self.objects.append((tidy_text(str(label)), box))
        else:
            self.left_out.append("boxes with no area on the image")


def number(value: Any) -> float:
    try:
        if math.isfinite(parsed := float(value)):
            return parsed
    except (TypeError, ValueError):
        pass
    raise InputError(f"{quoted(value)} is not a number. Write one with a decimal point.")


def image_size(width: Any, height: Any) -> Size:
    size = round(number(width)), round(number(height))
    if min(size) < 1:
        raise InputError(f"The image's size is {size[0]} x {size[1]}. Give its width and height in pixels.")
    return size


def around(points: Sequence[Sequence[Any]]) -> Box:
    xs, ys = zip(*((number(x), number(y)) for x, y in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


@contextmanager
def structured(place: Path | str, form: str) -> Iterator[None]:
    """Name the place at which a file does not have its format's structure."""
    with blaming(place):
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"It lacks {error}, which {form} needs.") from None
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise InputError(f"It does not have the structure of {form}: {error}.") from None
