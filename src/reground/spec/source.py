"""Which weights to use, as a value that can be stored with an image."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from reground.errors import ModelError
from reground.spec.fingerprints import fingerprint
from reground.spec.values import Value

DEFAULT_MODEL = "masterful/gligen-1-4-generation-text-box"
DEFAULT_GROUNDING = "comfyanonymous/GLIGEN_pruned_safetensors/gligen_sd14_textbox_pruned.safetensors"
BUNDLED_MODEL, BUNDLED_TRANSFORMER = BUNDLED_MODELS = "shapes", "shapes-flux"
NO_GROUNDING = "none"

DTypeName = Literal["float32", "float16", "bfloat16"]

_NAMES = ("model", "config", "grounding", "vae", "controlnet", "detector")


class ModelSource(Value):
    """Each name is a bundled model's, a path, a Hub id, or a file on the Hub as OWNER/REPOSITORY/FILE."""

    model: str = DEFAULT_MODEL
    revision: str | None = None
    config: str | None = None  # a model of the same family, for what a single file lacks
    grounding: str | None = None
    lora: tuple[str, ...] | None = None  # each NAME or NAME:WEIGHT
    embedding: tuple[str, ...] | None = None  # textual inversions; a file's name is its word
    vae: str | None = None
    controlnet: str | None = None
    detector: str | None = None  # for verification
    dtype: DTypeName | None = None
    fingerprints: dict[str, str] | None = None  # of the parts that are on disk, by the keys of `names`

    @property
    def names(self) -> dict[str, str]:
        """Each part that is named, under a key such as "model" or "lora.0"."""
        return (
            {key: name for key in _NAMES if (name := getattr(self, key))}
            | {f"lora.{index}": split_weight(text)[0] for index, text in enumerate(self.lora or ())}
            | {f"embedding.{index}": name for index, name in enumerate(self.embedding or ())}
        )

    def replace(self, **changes: Any) -> Self:
        """A part that is named again loses its fingerprint, and so is taken as it is now."""
        kept = {key: value for key, value in (self.fingerprints or {}).items() if key.partition(".")[0] not in changes}
        return super().replace(**{"fingerprints": kept or None} | changes)

    def canonical(self) -> Self:
        """With absolute paths and fingerprints for whatever is on this disk. Refuses a part that has changed."""
        source, fingerprints = self._renamed(canonical_name), dict(self.fingerprints or {})
        for key, name in source.names.items():
            if Path(name).is_absolute() and (Path(name).is_file() or Path(name).is_dir()):
                found = fingerprint(Path(name))
                if fingerprints.setdefault(key, found) != found:
                    raise ModelError(
                        f"{name} holds other weights than those that were recorded. "
                        "Put those back, or name it again to use it as it is now.",
                        key,
                    )
        return source.replace(fingerprints=fingerprints or None)

    def relative_to(self, folder: Path) -> Self:
        """With paths that start from `folder` or "~", so that a shared image does not name its maker's home folder."""

        def relative(name: str) -> str:
            if not Path(name).is_absolute():
                return name
            home = Path.home().resolve()
            if Path(name).is_relative_to(home) and not folder.resolve().is_relative_to(home):
                return f"~/{Path(name).relative_to(home).as_posix()}"
            path = relative_path(name, folder)
            return path if Path(path).is_absolute() else f"./{path}"

        return self._renamed(relative)

    def found_from(self, folder: Path) -> Self:
        """The reverse of `relative_to`."""
        return self._renamed(lambda name: canonical_name(folder / name) if name.startswith("./") else name)

    def _renamed(self, rename: Callable[[str], str]) -> Self:
        changes: dict[str, object] = {key: rename(name) for key in _NAMES if (name := getattr(self, key))}
        loras = [f"{rename(name)}:{weight}" for name, weight in map(split_weight, self.lora or ())]
        embeddings = [*map(rename, self.embedding or ())]
        return self.replace(**changes, lora=loras or None, embedding=embeddings or None, fingerprints=self.fingerprints)


def relative_path(path: str, folder: Path) -> str:
    """The way from `folder` to an absolute path, with forward slashes. On Windows, another drive has no such way."""
    with suppress(ValueError):
        path = os.path.relpath(path, folder.resolve())
    return path.replace(os.sep, "/")


def split_weight(text: str) -> tuple[str, float]:
    """NAME:WEIGHT, or a name alone, whose weight is 1."""
    weighted = re.fullmatch(r"(.+):([-+]?(?:\d+\.?\d*|\.\d+)(?:e-\d+)?)", text)
    return (weighted[1], float(weighted[2])) if weighted else (text, 1.0)


def canonical_name(name: str | os.PathLike[str]) -> str:
    """An absolute path for anything on this disk or written like a path. Otherwise the name as it is."""
    if name in (*BUNDLED_MODELS, NO_GROUNDING):
        return str(name)
    path = Path(name).expanduser()
    if path.is_file():  # a link into the Hub's cache leads to a name without a suffix
        return str(path.parent.resolve() / path.name)
    local = isinstance(name, os.PathLike) or name.startswith((".", "~")) or path.is_absolute() or path.exists()
    return str(path.resolve()) if local else str(name)
