"""The methods' attention masks, laid out for the keys of a U-Net's blocks."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from reground.backbones.maps import Grid, Kind
from reground.backbones.protocol import Hooks
from reground.spec.scene import GROUNDING_SLOTS


def attention_masks(
    hooks: Sequence[Hooks], grids: Iterable[Grid], text: Tensor, boxes: Tensor | None
) -> dict[tuple[Kind, Grid], Tensor]:
    """A (rows, 1, cells, keys) mask for each attention that some image masks. The unconditional rows get zeros."""
    masks: dict[tuple[Kind, Grid], Tensor] = {}
    for grid in grids:
        cells = grid[0] * grid[1]
        # For each kind, the number of keys and where the masked ones start
        keys: dict[Kind, tuple[int, Sequence[int]]] = {"cross": (text.shape[1], [0])}
        if boxes is not None:  # the cells come first, and reference images have a second set of slots
            keys["grounding"] = (end := cells + boxes.shape[1], range(cells, end, GROUNDING_SLOTS))
        for kind, (count, starts) in keys.items():
            for row, image in enumerate(hooks):
                if (mask := image.mask(kind, grid)) is None:
                    continue
                if (kind, grid) not in masks:
                    masks[kind, grid] = text.new_zeros(len(text), 1, cells, count)
                for start in starts:
                    masks[kind, grid][row, 0, :, start : start + mask.shape[1]] = mask.to(text)
    return masks
