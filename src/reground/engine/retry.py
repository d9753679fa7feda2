"""Another attempt at an image, which keeps the regions that came out right."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from reground.backbones.protocol import Known
from reground.engine.job import Job
from reground.methods.layout import block_of_cells
from reground.spec.boxes import Box, clipped
from reground.verification.report import Verification


def retry(job: Job, number: int, latent: Tensor, report: Verification) -> Job:
    """Everything outside the figures that were found is drawn again, so a misplaced object does not stay behind."""
    grid = (latent.shape[1], latent.shape[2])
    kept = torch.zeros(grid, dtype=torch.bool)
    for region in report.regions:
        if region.found and region.box:
            kept |= _touched(job.frame.box(region.box), grid)
    for region, box in zip(report.regions, job.scene.boxes, strict=True):
        if region.found is False:
            kept &= ~_touched(job.frame.box(box), grid)
    for unwanted in () if job.settings.allow_extras else report.unwanted:
        kept &= ~_touched(job.frame.box(unwanted.box), grid)
    kept = kept.to(latent.device) | (job.known.cells if job.known else False)
    return replace(job, seed=attempt_seed(job.seed, number), known=Known(latent, kept))


def attempt_seed(seed: int, number: int) -> int:
    """Hashed, because the next seeds belong to the next scenes."""
    return int.from_bytes(hashlib.sha256(f"{seed} {number}".encode()).digest()[3:7])


def _touched(box: Box, grid: tuple[int, int]) -> Tensor:
    corners = torch.tensor(clipped(box)) * torch.tensor(grid[::-1] * 2)
    return block_of_cells(torch.cat([corners[:2].floor(), corners[2:].ceil()]).int().tolist(), grid)
