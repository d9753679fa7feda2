"""Attention Refocusing (Phung, Ge and Huang, 2024), by default as their released code computes it."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from reground.backbones.maps import Maps, average
from reground.backbones.protocol import Step
from reground.errors import InputError
from reground.methods.base import Loss, Updates
from reground.methods.layout import Layout
from reground.methods.maps import by_token, mean, peak
from reground.spec.scene import GROUNDING_SLOTS

EARLY = 15  # until this step of 50 every term counts, even for tokens that are in place
LATE_UPDATES = (10, 15, 20, 25, 30, 35)


class Refocus(Loss):
    """CAR pulls each token's attention into its boxes. SAR keeps a box's cells from attending outside it."""

    reads = ("cross", "self", "grounding")

    step_size: float = Field(default=4.0, gt=0, description="falls to 3/4 of this at step 5 and to 1/4 at step 20")
    until: int = Field(default=36, ge=1, le=50)
    iterations: int | None = Field(default=None, ge=1, le=100, description="most updates in each of steps 0-9")
    enough: float = Field(default=0.2, gt=0, description="a step's updates stop once every box has a peak this high")
    car: float = Field(default=1.0, ge=0)
    sar: float = Field(default=1.0, ge=0)
    slot: float = Field(default=3.0, ge=0)
    form: Literal["code", "paper", "mask"] | None = Field(
        default=None, description="mask for scenes with masks, else code"
    )
    sharpness: float = Field(default=100.0, gt=0)

    def updates(self, step: Step, layout: Layout, memory: dict[str, Any]) -> Updates:
        at = step.reference
        size = self.step_size * (1.0 if at < 5 else 0.75 if at < 20 else 0.25)
        for _ in range(self._most_updates(step)):
            maps = yield None
            tokens = maps.tokens(self.sharpness)
            loss = size * self._total(maps, tokens, layout, early=at < EARLY)
            yield loss
            if weakest_peak(tokens, layout) >= self.enough or (at < 10 and loss <= 0.1):
                break

    def _most_updates(self, step: Step) -> int:
        at = step.reference
        if at < min(10, self.until):
            return self.iterations or (2 if at < 2 else 6 if at < 5 else 3)
        return 2 if any(step.reaches(event) for event in LATE_UPDATES if event < self.until) else 0

    def _total(self, maps: Maps, tokens: Tensor, layout: Layout, early: bool) -> Tensor:
        form = self.form or ("mask" if any(area.mask for area in layout.areas) else "code")
        if form == "paper":
            return self.car * car_paper(tokens, layout) + self.sar * sar_paper(maps, layout)
        total = self.car * (car_mask(tokens, layout) if form == "mask" else car(tokens, layout, early))
        total = total + self.sar * sar(maps, layout)
        return total + self.slot * slot(maps, layout) if early and maps.grounding else total

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        if not self.car and not self.sar:
            raise InputError("car and sar are both 0, which leaves nothing to refocus. Raise one.")
        return self


def car(tokens: Tensor, layout: Layout, early: bool) -> Tensor:
    grid, terms = tokens.shape[1:], []
    for group in layout.groups:
        words = tokens[list(group.tokens)][:, None]
        inside = peak(words, torch.stack([area.cells(grid) for area in group.areas]))
        terms.append((1 - inside) * torch.where(inside < 0.1, 6, (inside < 0.2) | early))
        if others := [area.cells(grid) for area in layout.areas if area not in group.areas]:
            astray = peak(words, torch.stack(others) & ~group.cells(grid))
            terms.append(astray * torch.where(astray > 0.15, 4, (astray > 0.1) | early))
        terms.append(peak(words, ~layout.cells(grid)) * len(group.areas) / 2)
    return torch.stack([term.sum() for term in terms]).sum() / len(layout.groups)


def weakest_peak(tokens: Tensor, layout: Layout) -> Tensor:
    grid = tokens.shape[1:]
    peaks = [peak(tokens[list(group.tokens)], area.cells(grid)) for group in layout.groups for area in group.areas]
    return torch.cat(peaks).min()


def sar(maps: Maps, layout: Layout) -> Tensor:
    attention = average(maps.self_attention)
    boxes = [area.cells(attention.shape[:2]) for area in layout.areas]
    return torch.stack([mean(_leak(attention, box), box) for box in boxes]).sum() / len(layout.groups)


def slot(maps: Maps, layout: Layout) -> Tensor:
    """Keeps a box's cells from attending to any grounding token but its own."""
    # The authors' code lists the layers on the way up twice.
    layers = [attention for layer, attention in maps.grounding.items() for _ in range(1 + (layer.stage == "up"))]
    grid = layers[0].shape[1:3]
    on_slots = torch.stack([attention[..., grid.numel() :] for attention in layers]).mean(0).permute(0, 3, 1, 2)
    terms = []
    for area in layout.areas:
        shares = mean(on_slots, area.cells(grid))
        # With reference images, a box has a slot in each of two sets.
        others = [at for at in range(shares.shape[1]) if at % GROUNDING_SLOTS != area.slot]
        terms.append(shares[:, others].amax(1).mean())
    return torch.stack(terms).sum() / len(layout.groups)


def car_paper(tokens: Tensor, layout: Layout) -> Tensor:
    words, cells = by_token(tokens, layout)
    return (1 - peak(words, cells) + peak(words, ~cells)).mean()


def car_mask(tokens: Tensor, layout: Layout) -> Tensor:
    words, cells = by_token(tokens, layout)
    return (1 - mean(words, cells) + mean(words, ~cells)).mean()


def sar_paper(maps: Maps, layout: Layout) -> Tensor:
    attention = average(maps.self_attention)
    regions = [group.cells(attention.shape[:2]) for group in layout.groups for _ in group.tokens]
    return torch.stack([(_leak(attention, box) * box).sum() / (~box).sum().clamp(min=1) for box in regions]).mean()


def _leak(attention: Tensor, cells: Tensor) -> Tensor:
    """How much of each cell's attention goes outside `cells`."""
    return (attention * ~cells.flatten()).sum(-1)
