"""Where a long run's work is done."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reground.errors import InputError
from reground.runs.chunk import Chunk
from reground.runs.folder import Shard

if TYPE_CHECKING:
    from reground.runs.worker import Progress, Worker


@dataclass(frozen=True)
class Runner:
    shard: Shard = field(default_factory=Shard)
    ray: str | None = None  # the address of a cluster
    workers: int | None = None  # its actors; by default one a GPU, or one a node if it has none
    batch_size: int | None = None

    def __post_init__(self) -> None:
        for name, count in (("workers", self.workers), ("batch_size", self.batch_size)):
            if count is not None and count < 1:
                raise InputError(f"{name} is {count}. Use 1 or more.", name)
        if self.workers and not self.ray:
            raise InputError("Workers are the actors of a Ray cluster. Give its address.", "ray")

    def pending(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        return [chunk for chunk in self.shard.share(chunks) if chunk.left()]

    def run(self, worker: "Worker[Any]", chunks: Sequence[Chunk], progress: "Progress | None" = None) -> None:
        if self.ray and chunks:
            from reground.runs.cluster import run_on_cluster

            run_on_cluster(self.ray, self.workers, worker, chunks, progress)
        else:
            for chunk in chunks:
                worker(chunk, progress)
