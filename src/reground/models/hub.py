"""Finding a checkpoint's files: in the package, on disk or on the Hugging Face Hub."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, snapshot_download

from reground.errors import ModelError
from reground.source import BUNDLED_MODEL
from reground.values import quoted

BUNDLED_FOLDER = Path(__file__).parent.parent / "shapes" / "model"
LISTING_SECONDS = 15

_WEIGHTS = re.compile(
    r"(diffusion_pytorch_model|pytorch_model|model)(?P<fp16>\.fp16)?(-\d+-of-\d+)?\.(?P<kind>safetensors|bin)"
)


def find_folder(name: str, revision: str | None, parts: Collection[str]) -> Path:
    """A folder with the top-level files of model `name` and its subfolders `parts`, downloaded if need be."""
    if name == BUNDLED_MODEL:
        return BUNDLED_FOLDER
    if not Path(name).is_absolute():
        return _download(name, revision, parts)
    if not Path(name).is_dir():
        raise ModelError(f"{name} is not a folder. Give a folder in diffusers' format, a Hub id, or --model shapes.")
    return Path(name)


def best_weights(names: Sequence[str]) -> list[str]:
    """One copy of the weights among a folder's files: full precision before fp16, then safetensors before .bin."""
    ranks = {
        name: (bool(match["fp16"]), match["kind"] == "bin") for name in names if (match := _WEIGHTS.fullmatch(name))
    }
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def _needed_files(files: Sequence[str], parts: Collection[str]) -> list[str]:
    needed = []
    for part in {".", *parts}:
        names = [path.name for path in map(PurePosixPath, files) if str(path.parent) == part]
        kept = [name for name in names if name.endswith((".json", ".txt"))]
        needed += [str(PurePosixPath(part, name)) for name in kept + (best_weights(names) if part in parts else [])]
    return needed


def _download(name: str, revision: str | None, parts: Collection[str]) -> Path:
    # The Hub client raises its own errors, its HTTP library's and the disk's, with no common base.
    try:
        listing = HfApi().model_info(name, revision=revision, timeout=LISTING_SECONDS)
    except Exception as error:
        try:
            return Path(snapshot_download(name, revision=revision, local_files_only=True, allow_patterns="*.json"))
        except Exception:
            raise download_failure(name, error) from error
    try:
        files = _needed_files([file.rfilename for file in listing.siblings or ()], parts)
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:
        raise download_failure(name, error) from error


def download_failure(
    name: str, error: BaseException, way_out: str = ", or use the bundled model with --model shapes"
) -> ModelError:
    # The libraries wrap the Hub's answer in general advice about being offline.
    while isinstance(error.__cause__, OSError):
        error = error.__cause__
    cause = " ".join(str(error).split())
    return ModelError(
        f"Cannot download the model {quoted(name)} from the Hugging Face Hub: {cause or type(error).__name__}\n"
        f"Check the name and the connection, or give a local folder{way_out}."
    )
