"""Linear read-outs that hurry the base along, and are thrown away afterwards.

A large U-Net learns by itself where each cell is and what object it belongs to. A small one does not in the time
we have, so its features are asked for both. Attention maps are not supervised.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reground.backbones.unet.network import UNet
from reground.shapes.world import COLOURS, MOST_FIGURES, SHAPES, Picture

NOTHING = len(SHAPES)
FIGURE_CHANNELS = (len(SHAPES) + 1, len(COLOURS) + 1, 4)


class Readouts(nn.Module):
    def __init__(self, unet: UNet) -> None:
        super().__init__()
        self.unet, self.features = unet, {}
        self.positions = nn.ModuleList(nn.Linear(64, 2) for _ in unet.layers)
        self.figures = nn.ModuleList(nn.Linear(64, sum(FIGURE_CHANNELS)) for _ in unet.layers)

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer in self.unet.layers:
                for norm in ("norm1", "norm3"):
                    module = self.unet.module.get_submodule(f"{layer.name}.{norm}")
                    hooks.enter_context(module.register_forward_hook(partial(self._keep, (layer, norm))))
            yield

    def _keep(self, key: tuple, module: nn.Module, inputs: tuple, output: Tensor) -> None:
        self.features[key] = output

    def errors(self, pictures: list[Picture], latent: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """For the last pass: the error in the cells' positions, and each picture's error in their figures."""
        positions, figures = [], []
        for layer, read_position, read_figure in zip(self.unet.layers, self.positions, self.figures, strict=True):
            grid = layer.grid(latent)
            positions.append((read_position(self.features[layer, "norm1"]) - (2 * _centres(grid) - 1)).square().mean())
            figures.append(figure_errors(read_figure(self.features[layer, "norm3"]), pictures, grid))
        return torch.stack(positions).mean(), torch.stack(figures).mean(0)


def figure_errors(readings: Tensor, pictures: list[Picture], grid: tuple[int, int]) -> Tensor:
    """Each picture's error in `readings` (pictures, cells, channels) of its cells' shape, colour and box margins."""
    (boxes, shapes, colours), centres = _labels(pictures), _centres(grid)
    margins = torch.cat([centres[:, None] - boxes[:, None, :, :2], boxes[:, None, :, 2:] - centres[:, None]], -1)
    inside = (margins > 0).all(-1)
    topmost = (inside * torch.arange(1, MOST_FIGURES + 1)).argmax(-1)
    margins, inside = margins.take_along_dim(topmost[..., None, None], 2)[:, :, 0], inside.any(-1)
    shape, colour, margin = readings.split(FIGURE_CHANNELS, -1)
    error = F.cross_entropy(colour.mT, colours.gather(1, topmost), reduction="none")
    error = inside * (error + (margin - 6 * margins).square().sum(-1))
    error = error + F.cross_entropy(shape.mT, shapes.gather(1, topmost).where(inside, NOTHING), reduction="none")
    return error.mean(1)


def _centres(grid: tuple[int, int]) -> Tensor:
    return torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in grid)).flip(1)


def _labels(pictures: list[Picture]) -> tuple[Tensor, Tensor, Tensor]:
    rows = [
        [
            [
                *figure.box,
                SHAPES.index(figure.shape),
                len(COLOURS) if picture.black_and_white else [*COLOURS].index(figure.colour),
            ]
            for figure in picture.figures
        ]
        + [[0.0] * 6] * (MOST_FIGURES - len(picture.figures))
        for picture in pictures
    ]
    labels = torch.tensor(rows)
    return labels[..., :4], labels[..., 4].long(), labels[..., 5].long()
