"""The tensors in a .ckpt, .pt or .bin file, without running any of its code."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch

from reground.errors import ModelError

# What trainers leave beside the weights. These are never imported: `_StandIn` takes their place.
_LEFT_BY_TRAINERS = (
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
    "pytorch_lightning.callbacks.model_checkpoint",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "numpy.dtype",
    "torch.nn.modules.container.ParameterDict",
)


class _StandIn(dict[str, Any]):
    """Keeps nothing of an object but a module's parameters."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.update(state.get("_parameters", {}) if isinstance(state, dict) else {})


def read_pickle(path: Path) -> dict[str, torch.Tensor]:
    """The keys of nested dictionaries are joined with dots."""
    try:
        with torch.serialization.safe_globals([(_StandIn, name) for name in _LEFT_BY_TRAINERS]):
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
        return dict(_tensors(stored.get("state_dict", stored), ""))
    except Exception as error:
        fault = "holds Python objects" if is_zipfile(path) else "is in PyTorch's format from before 1.6"
        raise ModelError(
            f"Cannot load {path}: it is damaged, or {fault}, which could run code. "
            "Get it again, as .safetensors if there is such a version."
        ) from error


def _tensors(stored: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in stored.items():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value.detach()
        elif isinstance(value, Mapping):
            yield from _tensors(value, f"{prefix}{key}.")
