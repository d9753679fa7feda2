"""The cells of a latent that are not drawn anew: around the regions of a source image, or what a retry got right."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reground.backbones.unet.autoencoder import as_pixels
from reground.backbones.unet.backbone import Model
from reground.engine.job import Job, Kept
from reground.spec import painting, rasters


def keeping_source(model: Model, job: Job) -> Job:
    """The job with all that lies outside its regions kept, if it has a source image."""
    if not job.scene.source_image:
        return job
    grid = (job.size[1] // model.vae.factor, job.size[0] // model.vae.factor)
    painted = painting.painted_pixels(job.scene, rasters.decode(job.scene.source_image).size)
    cells = (F.adaptive_max_pool2d(torch.from_numpy(np.array(painted))[None].float(), grid)[0] == 0).to(model.device)
    if job.kept:
        return replace(job, kept=Kept(job.kept.latent, job.kept.cells | cells))
    model.summon("vae")
    latent = model.vae.encode(as_pixels([painting.surroundings(job.scene, job.size)]), job.settings.tiled_vae)
    return replace(job, kept=Kept(latent[0], cells))


def restore_kept(jobs: Sequence[Job], latents: Tensor, noise: Tensor, signal: float) -> Tensor:
    """Put each job's kept cells back, with as much noise as the rest has."""
    return torch.stack(
        [
            latent.where(~job.kept.cells, signal**0.5 * job.kept.latent + (1 - signal) ** 0.5 * own)
            if job.kept
            else latent
            for job, latent, own in zip(jobs, latents, noise, strict=True)
        ]
    )


def inpainting_channels(jobs: Sequence[Job]) -> Tensor:
    """What GLIGEN's inpainting U-Net reads after the latent: the kept cells, and which they are."""
    kept = [job.kept for job in jobs if job.kept]
    return torch.stack([torch.cat([latent * cells, cells[None].to(latent)]) for latent, cells in kept])
