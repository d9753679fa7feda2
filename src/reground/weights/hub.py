"""Finding a checkpoint's files: in the package, on disk or on the Hugging Face Hub."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, hf_hub_download, snapshot_download
from huggingface_hub.errors import GatedRepoError

from reground.errors import ModelError
from reground.formats.files import read_json
from reground.spec.source import BUNDLED_MODEL, BUNDLED_TRANSFORMER
from reground.spec.values import quoted

BUNDLED_FOLDER = Path(__file__).parent.parent / "shapes" / "model"
_BUNDLED = {BUNDLED_MODEL: BUNDLED_FOLDER, BUNDLED_TRANSFORMER: BUNDLED_FOLDER.with_name("flux")}
LISTING_SECONDS = 15
FILE_SUFFIXES = (".safetensors", ".ckpt", ".bin", ".pt", ".pth")
CONFIG_SUFFIXES = (".json", ".txt", ".jinja", ".model")  # with vocabularies and chat templates

_WEIGHTS = re.compile(
    r"(diffusion_pytorch_model|pytorch_model|model)(?P<fp16>\.fp16)?(-\d+-of-\d+)?\.(?P<kind>safetensors|bin)"
)


def names_a_file(name: str) -> bool:
    return name.lower().endswith(FILE_SUFFIXES) and not Path(name).is_dir()


def find_file(name: str, revision: str | None = None, way_out: str = "") -> Path:
    """A file of weights on disk, or on the Hub as OWNER/REPOSITORY/FILE."""
    if Path(name).is_absolute() or name.count("/") < 2:
        if not Path(name).is_file():
            raise ModelError(f"There is no file {name}. Check the path, or name one on the Hub as OWNER/REPO/FILE.")
        return Path(name)
    owner, repository, file = name.split("/", 2)
    try:
        return Path(hf_hub_download(f"{owner}/{repository}", file, revision=revision))
    except Exception as error:
        raise download_failure(name, error, way_out) from error


def find_file_or_usual(name: str, usual: Sequence[str]) -> Path:
    """As `find_file`. A folder or repository stands for the first of the `usual` files that it has."""
    on_hub = "/" in name and not Path(name).is_absolute()
    if names_a_file(name) or not (on_hub or Path(name).is_dir()):
        return find_file(name)
    failures = []
    for file in usual:
        try:
            return find_file(f"{name}/{file}")
        except ModelError as failure:
            failures.append(failure)
    raise failures[0]


def find_folder(name: str, revision: str | None, parts: Collection[str], configs_of: Collection[str] = ()) -> Path:
    """A folder with the top-level files of model `name` and its subfolders `parts`, downloaded if need be.

    The subfolders `configs_of` come without their weights.
    """
    if name in _BUNDLED:
        return _BUNDLED[name]
    if not Path(name).is_absolute():
        return _download(name, revision, parts, configs_of)
    if not Path(name).is_dir():
        raise ModelError(
            f"{name} is not a folder. Give a folder in diffusers' format, a Hub id, a .safetensors or .ckpt file, "
            'or the bundled model, "shapes".'
        )
    return Path(name)


def commit_of(path: Path) -> str | None:
    """The commit on the Hub that a file or folder in its cache came from."""
    return next((folder.name for folder in (path, *path.parents) if folder.parent.name == "snapshots"), None)


def best_weights(names: Sequence[str]) -> list[str]:
    """One copy of the weights among a folder's files: full precision before fp16, then safetensors before .bin."""
    ranks = {
        name: (bool(match["fp16"]), match["kind"] == "bin") for name in names if (match := _WEIGHTS.fullmatch(name))
    }
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def _needed_files(files: Sequence[str], parts: Collection[str], configs_of: Collection[str]) -> list[str]:
    needed = []
    for part in {".", *parts, *configs_of}:
        names = [path.name for path in map(PurePosixPath, files) if str(path.parent) == part]
        kept = [name for name in names if name.endswith(CONFIG_SUFFIXES)]
        needed += [str(PurePosixPath(part, name)) for name in kept + (best_weights(names) if part in parts else [])]
    return needed


def _download(name: str, revision: str | None, parts: Collection[str], configs_of: Collection[str]) -> Path:
    # The Hub client raises its own errors, its HTTP library's and the disk's, with no common base.
    try:
        listing = HfApi().model_info(name, revision=revision, timeout=LISTING_SECONDS)
    except Exception as error:
        return _cached(name, revision, {*parts, *configs_of}, error)
    try:
        files = _needed_files([file.rfilename for file in listing.siblings or ()], parts, configs_of)
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:
        raise download_failure(name, error) from error


def _cached(name: str, revision: str | None, parts: Collection[str], refusal: Exception) -> Path:
    try:
        # The client would require every file of the repository, and we fetch only some.
        folder = Path(snapshot_download(name, revision=revision, local_files_only=True, ignore_patterns="*"))
        index = read_json(folder / "model_index.json") if (folder / "model_index.json").exists() else {}
    except Exception:
        raise download_failure(name, refusal) from refusal
    if missing := sorted(part for part in parts if any(index.get(part) or ()) and not (folder / part).is_dir()):
        way_out = ", or turn the safety checker off" if "safety_checker" in missing and "unet" not in missing else ""
        raise download_failure(name, refusal, f"{way_out}. The cached copy lacks {', '.join(missing)}") from refusal
    return folder


def download_failure(
    name: str, error: BaseException, way_out: str = ', or use the bundled model, "shapes"'
) -> ModelError:
    # The libraries wrap the Hub's answer in general advice about being offline.
    while isinstance(error.__cause__, OSError) and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if isinstance(error, GatedRepoError):
        page = "https://huggingface.co/" + "/".join(name.split("/")[:2])
        return ModelError(f"The model {quoted(name)} is gated. Accept its licence at {page}, then run `hf auth login`.")
    cause = " ".join(str(error).split())
    return ModelError(
        f"Cannot download the model {quoted(name)} from the Hugging Face Hub: {cause or type(error).__name__}\n"
        f"Check the name and the connection, or give a local folder{way_out}."
    )
