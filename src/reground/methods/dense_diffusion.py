"""DenseDiffusion (Kim et al., 2023)."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from reground.backbones.maps import Grid, Kind
from reground.backbones.protocol import PromptEncoder, Step
from reground.methods.base import Editor
from reground.methods.layout import Layout


class DenseDiffusion(Editor):
    """Raises the logits that link a region to its own words and cells, and lowers the rest. It needs no gradients."""

    cross: float = Field(default=1.0, ge=0, description="strength in cross-attention")
    self_attention: float = Field(default=0.3, ge=0, description="strength in self-attention")
    until: int = Field(default=15, ge=1, le=50, description="edits end at this step of 50")
    background: bool = Field(default=True, description="whether the cells in no region count as one more")

    def rewrite(self, embedding: Tensor, layout: Layout, text: PromptEncoder) -> Tensor:
        """Each phrase is encoded alone, so that it carries nothing of the others."""
        embedding = embedding.clone()
        for group, alone in zip(layout.groups, text.prompts([group.text for group in layout.groups]), strict=True):
            first_mention = list(group.tokens[: len(text.spans(group.text)) - 2])
            embedding[first_mention] = alone[1 : 1 + len(first_mention)]
        return embedding

    def edits(self, step: Step) -> tuple[Kind, ...]:
        return ("cross", "self") if step.reference < self.until else ()

    def edit(self, logits: Tensor, kind: Kind, step: Step, layout: Layout, latent: Grid) -> Tensor:
        segments = [(group.tokens, area.cells(latent)) for group in layout.groups for area in group.areas]
        if self.background:
            segments.append(((), ~layout.cells(latent)))
        cells = F.interpolate(torch.stack([mask for _, mask in segments])[None].to(logits), logits.shape[1:3])[0]
        if kind == "cross":
            keys = logits.new_tensor([[at in tokens for at in range(logits.shape[-1])] for tokens, _ in segments])
        else:
            keys = cells.flatten(1)
        member = cells.permute(1, 2, 0)
        area = (member @ cells.mean((1, 2))[:, None]).clamp(max=1)
        weight = (self.cross if kind == "cross" else self.self_attention) * (step.timestep / 1000) ** 5 * (1 - area)
        goal = torch.where(member @ keys > 0, logits.amax(-1, keepdim=True), logits.amin(-1, keepdim=True))
        return logits.lerp(goal, weight)
