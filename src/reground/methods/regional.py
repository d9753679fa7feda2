"""Regional Prompting (Chen et al., 2024): on a transformer, each region attends to its own phrase and cells."""

import torch
from pydantic import Field

from reground.backbones.maps import Grid
from reground.backbones.protocol import RegionalPrompts
from reground.methods.base import Prompter
from reground.methods.layout import Layout
from reground.spec.scene import Scene, Text


class Regional(Prompter):
    """Where regions overlap, the nearer one has the cells. Those that no region covers make one more region."""

    share: float = Field(default=0.7, gt=0, le=1, description="of attention's output; the rest is the whole prompt's")
    # The paper's 10 of 24 steps on FLUX.1-dev. A noise level suits a model of four steps too.
    until: float = Field(default=0.82, ge=0, lt=1, description="it acts while the noise level is above this")
    background: Text = Field(default="", description="the phrase of the uncovered cells")

    def prompts(self, scene: Scene, layout: Layout, grid: Grid) -> RegionalPrompts:
        cells = layout.front(grid)[: len(layout.areas)]
        texts = [scene.regions[area.slot].phrase for area in layout.areas]
        return RegionalPrompts(
            [*texts, self.background], torch.cat([cells, ~cells.any(0, keepdim=True)]), self.share, self.until
        )
