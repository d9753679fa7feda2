"""Which weights to use, as a value that can be stored with an image."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from reground.spec.values import Value

DEFAULT_MODEL = "masterful/gligen-1-4-generation-text-box"
DEFAULT_GROUNDING = "comfyanonymous/GLIGEN_pruned_safetensors/gligen_sd14_textbox_pruned.safetensors"
BUNDLED_MODEL = "shapes"
NO_GROUNDING = "none"

DTypeName = Literal["float32", "float16", "bfloat16"]

_NAMES = ("model", "config", "grounding", "vae", "controlnet", "detector")


class ModelSource(Value):
    """Each name is "shapes", a path, a Hub id, or a file on the Hub as OWNER/REPOSITORY/FILE."""

    model: str = DEFAULT_MODEL
    revision: str | None = None
    config: str | None = None  # a model of the same family, for what a single file lacks
    grounding: str | None = None
    lora: tuple[str, ...] | None = None  # each NAME or NAME:WEIGHT
    vae: str | None = None
    controlnet: str | None = None
    detector: str | None = None  # for verification
    dtype: DTypeName | None = None

    def canonical(self) -> Self:
        """With absolute paths for whatever is on this disk."""
        return self._renamed(canonical_name)

    def relative_to(self, folder: Path) -> Self:
        """With paths relative to `folder`, so that a shared image does not name its maker's home folder."""

        def relative(name: str) -> str:
            return f"./{Path(os.path.relpath(name, folder.resolve())).as_posix()}" if Path(name).is_absolute() else name

        return self._renamed(relative)

    def found_from(self, folder: Path) -> Self:
        """The reverse of `relative_to`."""
        return self._renamed(lambda name: canonical_name(folder / name) if name.startswith("./") else name)

    def _renamed(self, rename: Callable[[str], str]) -> Self:
        changes: dict[str, object] = {key: rename(name) for key in _NAMES if (name := getattr(self, key))}
        loras = [f"{rename(name)}:{weight}" for name, weight in map(split_weight, self.lora or ())]
        return self.replace(**changes, lora=loras or None)


def split_weight(text: str) -> tuple[str, float]:
    """NAME:WEIGHT, or a name alone, whose weight is 1."""
    weighted = re.fullmatch(r"(.+):([-+]?(?:\d+\.?\d*|\.\d+)(?:e-\d+)?)", text)
    return (weighted[1], float(weighted[2])) if weighted else (text, 1.0)


def canonical_name(name: str | os.PathLike[str]) -> str:
    """An absolute path for anything on this disk or written like a path. Otherwise the name as it is."""
    if name in (BUNDLED_MODEL, NO_GROUNDING):
        return str(name)
    path = Path(name).expanduser()
    if path.is_file():  # a link into the Hub's cache leads to a name without a suffix
        return str(path.parent.resolve() / path.name)
    local = isinstance(name, os.PathLike) or name.startswith((".", "~")) or path.is_absolute() or path.exists()
    return str(path.resolve()) if local else str(name)
