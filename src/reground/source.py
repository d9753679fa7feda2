"""Which weights to use, as a value that can be stored with an image."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from reground.values import Value

DEFAULT_MODEL = "masterful/gligen-1-4-generation-text-box"
BUNDLED_MODEL = "shapes"

DTypeName = Literal["float32", "float16", "bfloat16"]


class ModelSource(Value):
    """The models are Hub ids or absolute paths. `model` and `detector` may also be "shapes"."""

    model: str = DEFAULT_MODEL
    revision: str | None = None
    controlnet: str | None = None
    detector: str | None = None  # for verification
    dtype: DTypeName | None = None

    def relative_to(self, folder: Path) -> Self:
        """With paths relative to `folder`, so that a shared image does not name its maker's home folder."""
        return self.replace(
            **{
                key: f"./{Path(os.path.relpath(name, folder.resolve())).as_posix()}"
                for key, name in self._paths(os.path.isabs)
            }
        )

    def found_from(self, folder: Path) -> Self:
        """The reverse of `relative_to`."""
        paths = self._paths(lambda name: name.startswith("./"))
        return self.replace(**{key: str((folder / name).resolve()) for key, name in paths})

    def _paths(self, is_path: Callable[[str], bool]) -> list[tuple[str, str]]:
        names = {"model": self.model, "controlnet": self.controlnet, "detector": self.detector}
        return [(key, name) for key, name in names.items() if name and is_path(name)]


def canonical_name(name: str | os.PathLike[str]) -> str:
    """An absolute path for anything on this disk or written like a path. Otherwise the name as it is."""
    if name == BUNDLED_MODEL:
        return BUNDLED_MODEL
    path = Path(name).expanduser()
    local = isinstance(name, os.PathLike) or name.startswith((".", "~")) or path.is_absolute() or path.exists()
    return str(path.resolve()) if local else str(name)
