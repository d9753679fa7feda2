"""Chunks through Ray Data. Only their numbers travel: each actor writes to the folder that all nodes share."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from reground.backbones.loading import load_model
from reground.errors import InputError, ReGroundError
from reground.pipeline import Pipeline
from reground.runs.chunk import Chunk
from reground.runs.worker import Progress, Worker
from reground.spec.values import quoted


class _Actor:
    def __init__(
        self,
        kind: type[Worker[Any]],
        plan: Any,
        batch_size: int | None,
        loading: dict[str, Any],
        chunks: Sequence[Chunk],
    ) -> None:
        self._build = lambda: kind(Pipeline(load_model(**loading)), plan, batch_size)
        self._worker: Worker[Any] | None = None
        self._chunks = chunks

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        # Not in the constructor, where Ray would answer a model that cannot load by starting the actor again.
        self._worker = self._worker or self._build()
        for number in batch["data"]:
            chunk = self._chunks[number]
            if not any((folder / "run.json").exists() for folder in (chunk.folder, chunk.folder.parent)):
                raise InputError(f"A node cannot see {chunk.folder}. Use a folder that every node has at that path.")
            self._worker(chunk)
        return batch


def run_on_cluster(
    address: str, actors: int | None, worker: Worker[Any], chunks: Sequence[Chunk], progress: Progress | None
) -> None:
    """A chunk whose actor dies goes to another, which finds what was done in the chunk's record."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        import ray.data
    except ImportError:
        raise InputError('A cluster needs the "ray" extra: pip install ".[ray]"', "ray") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot reach a Ray cluster at {quoted(address)}: {error}") from None
    model, left = worker.pipeline.model, [chunk.left() for chunk in chunks]
    loading = {
        "source": model.source,
        "safety_checker": bool(model.safety_check),
        "offload": bool(model.offload_device),
    }
    try:
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        size, resources = _pool(ray.nodes(), actors)
        done = ray.data.from_numpy([np.array([number]) for number in range(len(chunks))]).map_batches(
            _Actor,
            batch_size=1,
            fn_constructor_args=(
                type(worker),
                worker.plan,
                worker.batch_size,
                loading | {"expect_regions": False},
                chunks,
            ),
            compute=ray.data.ActorPoolStrategy(size=min(size, len(chunks))),
            **resources,
        )
        for batch in done.iter_batches(batch_size=1, prefetch_batches=0):
            if progress:
                progress(left[batch["data"][0]])
    except ray.exceptions.RayError as error:
        raise ReGroundError(
            f"The cluster failed. What it finished is kept. {str(error).strip().splitlines()[-1]}"
        ) from error
    finally:
        ray.shutdown()


def _pool(nodes: Sequence[dict[str, Any]], actors: int | None) -> tuple[int, dict[str, Any]]:
    """How many actors, and what each takes: a GPU, or else an equal share of the smallest node's cores."""
    working = [node["Resources"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")]
    if gpus := int(sum(node.get("GPU", 0) for node in working)):
        return min(actors or gpus, gpus), {"num_gpus": 1}
    if not working:
        raise InputError("The Ray cluster has no node with a CPU. Start a worker node.")
    cores = int(min(node["CPU"] for node in working))
    size = min(actors or len(working), cores * len(working))
    return size, {"num_cpus": cores // math.ceil(size / len(working))}
