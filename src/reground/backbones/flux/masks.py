"""The attention rules of EliGen, `bind` and Regional Prompting, as one pattern for an image."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reground.backbones.flux.attention import Pattern, distinct_rows
from reground.backbones.maps import Grid
from reground.spec import rasters
from reground.spec.scene import Scene

HIDDEN = -math.inf


def region_bias(scene: Scene, grid: Grid) -> Tensor:
    """(cells, regions): 0 inside a region, and minus infinity outside.

    As in EliGen, a region is sampled at two by two points of each cell, and covers the cell if it holds any of them.
    """
    rows, columns = grid
    y, x = torch.arange(2 * rows)[:, None] / (2 * rows), torch.arange(2 * columns) / (2 * columns)
    x0, y0, x1, y1 = torch.tensor(scene.boxes).T[..., None, None]
    points = ((x0 <= x) & (x < x1) & (y0 <= y) & (y < y1)).float()
    for index, region in enumerate(scene.regions):
        if region.mask:
            pixels = torch.from_numpy(np.array(rasters.decode(region.mask), dtype=np.float32))
            points[index] = F.interpolate(pixels[None, None], points.shape[1:])[0, 0]
    cells = F.max_pool2d(points, 2)
    for index in (cells.amax((1, 2)) == 0).nonzero()[:, 0]:  # too small to hold a point
        cells[index, int(rows * (y0 + y1)[index] / 2), int(columns * (x0 + x1)[index] / 2)] = 1
    return cells.flatten(1).T.log()


def pattern(to_prompt: Tensor, to_phrases: Tensor, to_regional: Tensor, share: float = 0.0) -> Pattern:
    """The pattern that follows from the cells' biases, each of shape (cells, keys).

    A text sees itself and the cells that see it. A cell sees every cell, the prompt's tokens and the adapter's phrases.
    With regional texts, `share` of its output comes from a second softmax, over those texts and their cells alone.

    The kinds are: padding, one for each phrase and regional text, the prompt's tokens, and the cells. `kinds` holds
    only the cells'; `with_texts` completes it.
    """
    to_texts = torch.cat([to_phrases, to_regional, to_prompt], 1)
    examples, cell_kinds = distinct_rows(to_texts)
    to_texts, to_regional = to_texts[examples], to_regional[examples]
    regional = slice(1 + to_phrases.shape[1], 1 + to_phrases.shape[1] + to_regional.shape[1])
    texts = slice(1, 1 + to_texts.shape[1])
    prompt, cells, count = slice(regional.stop, texts.stop), slice(texts.stop, None), texts.stop + len(examples)

    bias = torch.full((count, count), HIDDEN).fill_diagonal_(0)
    blended = bias.clone()
    bias[prompt, prompt] = bias[cells, cells] = 0
    bias[texts, cells] = to_texts.T.isfinite().log()
    bias[cells, texts] = to_texts
    bias[cells, regional] = HIDDEN
    if not to_regional.shape[1]:
        return Pattern(bias[None], torch.ones(1, count), texts.stop + cell_kinds)

    inside = to_regional.isfinite().float()
    blended[cells, regional] = to_regional
    blended[cells, cells] = (inside @ inside.T > 0).log().fill_diagonal_(0)
    shares = F.pad(share * inside.amax(1), (texts.stop, 0))
    return Pattern(torch.stack([bias, blended]), torch.stack([1 - shares, shares]), texts.stop + cell_kinds)


def with_texts(pattern: Pattern, lengths: Sequence[int], slots: Sequence[int]) -> Pattern:
    """For texts of `lengths`, the prompt last, each padded to its slot. Spare slots lie before the prompt's."""
    *phrases, prompt = lengths
    kinds = []
    for index, slot in enumerate(slots[:-1]):
        length = phrases[index] if index < len(phrases) else 0
        kinds += [1 + index] * length + [0] * (slot - length)
    kinds += [*range(len(lengths), len(lengths) + prompt)] + [0] * (slots[-1] - prompt)
    return pattern._replace(kinds=torch.cat([torch.tensor(kinds), pattern.kinds]))
