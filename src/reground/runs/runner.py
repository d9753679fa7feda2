"""Where a long run's work is done."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reground.errors import InputError
from reground.runs.chunk import Chunk
from reground.runs.folder import Shard
from reground.runs.loader import Loader
from reground.runs.pool import Pool

if TYPE_CHECKING:
    from reground.pipeline import Pipeline
    from reground.runs.worker import Worker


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

    @contextmanager
    def pool[W: "Worker[Any]"](self, kind: type[W], config: Any, model: "Pipeline | Loader") -> Iterator[Pool[W]]:
        """Workers of this kind, here or on the cluster. With a `Loader`, a cluster's driver holds no model."""

        def build(pipeline: "Pipeline") -> W:
            return kind(pipeline, config, self.batch_size)

        if not self.ray:
            yield Pool(build, model)
            return
        from reground.runs.cluster import Cluster, connected

        with connected(self.ray):
            yield Cluster(build, model if isinstance(model, Loader) else Loader.of(model), self.workers)
