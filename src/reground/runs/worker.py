"""Making the images of a chunk. One machine, each shard and each Ray actor all do it this way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, islice

import torch

from reground.engine.batching import groups
from reground.engine.job import Job
from reground.errors import SamplingError
from reground.pipeline import Pipeline
from reground.result import Result
from reground.runs.chunk import Chunk, Entry
from reground.runs.meter import Meter

CHECKED_BYTES = 32 * 2**20  # of jobs that wait for their turn. Any more are prepared again, so memory stays level
JOB_BYTES = 10_000  # roughly, without its scene's pictures and annotations

Progress = Callable[[int], object]  # told how many more scenes are done


class Worker[Config](ABC):
    """Built from a pipeline and a config. The config is all that is sent to another machine."""

    threads = 1  # for `keep`. With one it stays on the caller's thread, as it must if it runs a model

    def __init__(self, pipeline: Pipeline, config: Config, batch_size: int | None = None) -> None:
        self.pipeline, self.config, self.batch_size = pipeline, config, batch_size
        self._checked, self._room = dict[range, dict[int, Job]](), CHECKED_BYTES

    @abstractmethod
    def jobs(self, chunk: Chunk) -> dict[int, Job]:
        """By the scenes' indices."""

    @abstractmethod
    def keep(self, chunk: Chunk, index: int, result: Result) -> Entry:
        """Save what is wanted of a result, and say what to record."""

    def checked_jobs(self, chunk: Chunk) -> dict[int, Job]:
        """For the check before a run. They are held for the run itself, while there is room."""
        jobs = self.jobs(chunk)
        self._room -= sum(JOB_BYTES + len(job.scene.model_dump_json()) for job in jobs.values())
        if self._room >= 0:
            self._checked[chunk.indices] = jobs
        return jobs

    def sample(self, jobs: Sequence[Job]) -> Iterator[Result]:
        return self.pipeline.run(jobs, batch_size=len(jobs))

    def __call__(self, chunk: Chunk, progress: Progress | None = None) -> None:
        entries = chunk.entries()
        jobs = self._checked.pop(chunk.indices, None) or self.jobs(chunk)
        left = sorted((job.size, index, job) for index, job in jobs.items() if index not in entries)
        indices = (index for _, index, _ in left)
        for results, meter in self._batches(job for _, _, job in left):
            cost = {"seconds": meter.seconds / len(results), "peak_bytes": meter.peak_bytes}
            done = list(islice(indices, len(results)))
            with ThreadPoolExecutor(self.threads) as pool:
                kept = (pool.map if self.threads > 1 else map)(partial(self.keep, chunk), done, results)
                entries |= {index: entry | cost for index, entry in zip(done, kept, strict=True)}
            chunk.write(entries)
            if progress:
                progress(len(results))

    def _batches(self, jobs: Iterable[Job]) -> Iterator[tuple[list[Result], Meter]]:
        """A batch that runs out of device memory is halved, and so are all after it.

        Batches do not pool their retries here, so that a kill costs only one.
        """
        for group, size in groups(self.pipeline.model, jobs, self.batch_size):
            for batch in batched(group, size):
                if len(batch) <= (self.batch_size or len(batch)) and (made := self._attempt(batch)):
                    yield made
                else:
                    yield from self._batches(batch)

    def _attempt(self, batch: Sequence[Job]) -> tuple[list[Result], Meter] | None:
        try:
            with Meter(self.pipeline.model.device) as meter:
                return list(self.sample(batch)), meter
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # as MPS says it
                raise
            if len(batch) == 1:
                raise SamplingError(
                    "The device has too little memory for one image. Try offloading, or a tiled VAE.", "offload"
                ) from None
        self.batch_size = len(batch) // 2
        return None
