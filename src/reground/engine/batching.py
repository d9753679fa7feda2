"""How many images are denoised at once."""

import math
from collections.abc import Iterable, Iterator

import torch

from reground.backbones.protocol import Backbone
from reground.engine.job import Job
from reground.spec import rasters

MOST_IMAGES = 32
# In values of the network's first feature map. SD 1.x at 512 x 512 has 1.3 million.
CPU_VALUES = 2**18
VALUES_PER_FREE_BYTE = 1 / 1500
MOST_GPU_VALUES = 11_000_000
METHOD_COST = 4  # gradients and explicit maps, on a GPU
POOLED_BATCHES = 4  # whose failed images are drawn again together


def batch_size(model: Backbone, job: Job) -> int:
    values = job.size[0] * job.size[1] // model.traits.factor**2 * model.traits.width
    budget: float = CPU_VALUES
    if model.device.type == "cuda":
        # Of the card's whole memory, so that one command makes the same batches every time.
        spare = torch.cuda.get_device_properties(model.device).total_memory - 4 * 2**30
        budget = min(MOST_GPU_VALUES, spare * VALUES_PER_FREE_BYTE / (METHOD_COST if job.methods else 1))
    # Each source image is decoded once, as long as the whole batch's fit in the cache.
    photos = (
        rasters.CACHED_PIXELS // math.prod(rasters.size_of(source))
        if (source := job.scene.source_image)
        else MOST_IMAGES
    )
    return max(1, min(MOST_IMAGES, photos, int(budget // values)))


def groups(model: Backbone, jobs: Iterable[Job], most: int | None) -> Iterator[tuple[list[Job], int]]:
    """Runs of jobs whose settings differ only in the seed, each with its batch size.

    A group is one batch. With retries it is several, so that the few images that fail can fill a batch.
    """
    group: list[Job] = []
    size = 1
    for job in jobs:
        if group and not job.batches_with(group[0]):
            yield group, size
            group = []
        group.append(job)
        size = most or batch_size(model, job)
        pooled = job.settings.attempts > 1 and size > 1 and not job.scene.source_image
        if len(group) >= size * (POOLED_BATCHES if pooled else 1):
            yield group, size
            group = []
    if group:
        yield group, size
