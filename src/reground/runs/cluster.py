"""Chunks through Ray Data. Only their numbers travel: each actor writes to the folder that all nodes share."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from reground.errors import InputError, ReGroundError
from reground.methods.plugins import load_plugins, plugin_files
from reground.runs.chunk import Chunk
from reground.runs.loader import Loader
from reground.runs.pool import Pool
from reground.spec.source import ModelSource
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.pipeline import Pipeline
    from reground.runs.worker import Progress, Worker


class _Actor:
    def __init__(self, pool: Pool[Any], chunks: Sequence[Chunk]) -> None:
        # The model is not loaded here, where Ray would answer a failure by starting the actor again.
        self._pool, self._chunks = pool, chunks

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        for number in batch["data"]:
            chunk = self._chunks[number]
            if not any((folder / "run.json").exists() for folder in (chunk.folder, chunk.folder.parent)):
                raise InputError(f"A node cannot see {chunk.folder}. Use a folder that every node has at that path.")
            self._pool.run([chunk])
        return batch


class Cluster[W: "Worker[Any]"](Pool[W]):
    """Workers on the nodes. Each refuses weights that differ from those at the same path on the driver."""

    def __init__(self, build: "Callable[[Pipeline], W]", loader: Loader, actors: int | None) -> None:
        import ray

        plugins = plugin_files()

        def build_with_plugins(pipeline: "Pipeline") -> W:
            load_plugins(plugins)
            return build(pipeline)

        self._build, self._loader = build_with_plugins, replace(loader, source=loader.source.canonical())
        self._size, self._resources = _share_out(ray.nodes(), actors, loader.device)

    def ask[Answer](self, question: Callable[[W], Answer]) -> Answer:
        import ray

        def answer(pool: Pool[W]) -> tuple[Answer, ModelSource]:
            return pool.ask(lambda worker: (question(worker), worker.pipeline.model.source))

        task = ray.remote(max_calls=1, **self._resources)(answer)  # its process ends, and so frees the model
        result, source = ray.get(task.remote(Pool(self._build, self._loader)))
        self._loader = replace(self._loader, source=source)  # with the Hub commit that the node found
        return result

    def run(self, chunks: Sequence[Chunk], progress: "Progress | None" = None) -> None:
        """A chunk whose actor dies goes to another, which finds what was done in the chunk's record."""
        import ray.data

        if not (left := [chunk.left() for chunk in chunks]):
            return
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        done = ray.data.from_numpy([np.array([number]) for number in range(len(chunks))]).map_batches(
            _Actor,
            batch_size=1,
            fn_constructor_args=(Pool(self._build, self._loader), chunks),
            compute=ray.data.ActorPoolStrategy(size=min(self._size, len(chunks))),
            **self._resources,
        )
        for batch in done.iter_batches(batch_size=1, prefetch_batches=0):
            if progress:
                progress(left[batch["data"][0]])


@contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError('A cluster needs the "ray" extra: pip install ".[ray]"', "ray") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot reach a Ray cluster at {quoted(address)}: {error}", "ray") from None
    try:
        yield
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), ReGroundError):
            raise cause from None
        raise ReGroundError(
            f"The cluster failed. What it finished is kept. {str(error).strip().splitlines()[-1]}"
        ) from error
    finally:
        ray.shutdown()


def _share_out(nodes: Sequence[dict[str, Any]], actors: int | None, device: str | None) -> tuple[int, dict[str, Any]]:
    """How many actors, and what each takes: a GPU, or else an equal share of the smallest node's cores."""
    working = [node["Resources"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")]
    if device and ":" in device:
        raise InputError(f'Ray gives each actor its own GPU, so it cannot use {quoted(device)}. Use "cuda".', "device")
    if device != "cpu" and (gpus := int(sum(node.get("GPU", 0) for node in working))):
        return min(actors or gpus, gpus), {"num_gpus": 1}
    if not working:
        raise InputError("The Ray cluster has no node with a CPU. Start a worker node.")
    cores = int(min(node["CPU"] for node in working))
    size = min(actors or len(working), cores * len(working))
    return size, {"num_cpus": cores // math.ceil(size / len(working))}
