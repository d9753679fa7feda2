"""Loading one component strictly: every weight is used, and none is made up."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers.utils.logging as diffusers_logging
import torch
import transformers.utils.logging as transformers_logging
from accelerate import init_empty_weights
from safetensors import SafetensorError
from safetensors.torch import load_file

from reground.errors import InputError, ModelError
from reground.formats.files import read_json
from reground.weights.hub import best_weights, download_failure
from reground.weights.pickles import read_pickle

Tensors = dict[str, torch.Tensor]
PORTION_BYTES = 2**28


def read_config(path: Path) -> dict[str, Any]:
    try:
        return read_json(path)
    except InputError as error:
        raise ModelError(f"The model is not a whole checkpoint in diffusers' format. {error}") from None


def read_tensors(path: Path) -> Tensors:
    """A safetensors file or a pickle."""
    if path.suffix.lower() != ".safetensors":
        return read_pickle(path)
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise ModelError(f"Cannot load {path}: {error}. It may have been cut short; get it again.") from error


def read_converted(path: Path, device: torch.device, dtype: torch.dtype) -> Tensors:
    """The file is mapped afresh for each portion, so that it is never in memory beside its converted copy."""
    portions, size = defaultdict(list), 0
    for key, tensor in read_tensors(path).items():
        size += tensor.nbytes
        portions[size // PORTION_BYTES].append(key)
    converted = {}
    for keys in portions.values():
        stored = read_tensors(path)
        for key in keys:
            layout = torch.channels_last if stored[key].ndim == 4 else torch.preserve_format
            converted[key] = stored[key].to(device, dtype, copy=True, memory_format=layout)
    return converted


def load_lean(kind: Any, folder: Path, device: torch.device, dtype: torch.dtype, **config: Any) -> Any:
    """As `load_component` in under half the memory, for a diffusers model that has no old names to convert."""
    files, module = _weight_files(folder), empty_module(kind, folder, **config)
    tensors = {key: tensor for file in files for key, tensor in read_converted(folder / file, device, dtype).items()}
    return fill(module, tensors, str(folder), device, dtype)


def _weight_files(folder: Path) -> list[str]:
    if not (files := best_weights([path.name for path in folder.glob("*")])):
        raise ModelError(f"{folder} has no weights. If they were never downloaded in full, run again while online.")
    return files


def empty_module(kind: Any, folder: Path, **config: Any) -> Any:
    """A diffusers or transformers model without weights, by the config in `folder`."""
    with reading(folder), init_empty_weights():
        if hasattr(kind, "load_config"):
            return kind.from_config(kind.load_config(str(folder)) | config)
        return kind(kind.config_class.from_pretrained(str(folder)))


def empty_like(kind: Any, module: Any, **changes: Any) -> Any:
    """A diffusers model without weights, by the config of another."""
    config = {key: value for key, value in module.config.items() if not key.startswith("_")}
    with quiet_libraries(), init_empty_weights():
        return kind.from_config(config | changes)


def fill(module: Any, tensors: Tensors, place: str, device: torch.device, dtype: torch.dtype) -> Any:
    """An empty module, frozen, with `tensors` as all its weights."""
    wanted = module.state_dict()
    report = {
        "mismatched_keys": [key for key in wanted.keys() & tensors.keys() if wanted[key].shape != tensors[key].shape],
        "missing_keys": wanted.keys() - tensors.keys(),
        "unexpected_keys": tensors.keys() - wanted.keys(),
    }
    _check_report(place, report, ("mismatched", "missing", "unexpected"))
    module.load_state_dict({key: tensors[key].to(device, dtype) for key in wanted}, assign=True)
    return module.eval().requires_grad_(False).to(device=device, memory_format=torch.channels_last)


def load_component(kind: Any, folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    """A frozen diffusers or transformers model of class `kind`."""
    files = _weight_files(folder)
    with reading(folder):
        module, report = kind.from_pretrained(
            str(folder),
            dtype=dtype,
            variant="fp16" if ".fp16" in files[0] else None,
            use_safetensors=files[0].endswith(".safetensors"),
            output_loading_info=True,
        )
    _check_report(folder, report, ("missing", "unexpected", "mismatched"))
    if getattr(module, "hf_quantizer", None):  # packed weights have a layout of their own
        return module.requires_grad_(False).to(device)
    return module.requires_grad_(False).to(device=device, memory_format=torch.channels_last)


def load_pretrained(kind: Any, name: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    """A frozen transformers model that stands alone, by Hub id or folder. It may have heads that `kind` leaves out."""
    with _fetching(name):
        module, report = kind.from_pretrained(name, dtype=dtype, output_loading_info=True, trust_remote_code=False)
    _check_report(name, report, ("missing", "mismatched"))
    return module.requires_grad_(False).to(device)


def load_processor(kind: Any, name: str, **options: Any) -> Any:
    with _fetching(name):
        return kind.from_pretrained(name, trust_remote_code=False, **options)


def load_image_processor(name: str) -> Any:
    from transformers import AutoImageProcessor  # slow to import

    return load_processor(AutoImageProcessor, name, backend="pil")


def _check_report(place: object, report: dict[str, Any], faults: tuple[str, ...]) -> None:
    for fault in faults:
        # Old CLIP checkpoints store their position ids, which are constants.
        if names := sorted(str(name) for name in report[f"{fault}_keys"] if not str(name).endswith("position_ids")):
            raise ModelError(
                f"{place} has {len(names)} {fault} weights, such as {names[0]}. "
                "It is incomplete, or belongs to another family of models than its config or base."
            )


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        with reading(name):
            yield
    except ModelError as error:
        cause = error.__cause__
        if isinstance(cause, OSError) and not Path(name).exists():
            raise download_failure(name, cause, way_out="") from cause
        raise


@contextmanager
def reading(folder: Path | str) -> Iterator[None]:
    """Report whatever a damaged file makes the libraries raise as a `ModelError`."""
    try:
        with quiet_libraries():
            yield
    except Exception as error:
        raise ModelError(f"Cannot load {folder}: {' '.join(str(error).split())[:400]}") from error


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silence the libraries' advice and progress bars, which describe faults that we raise ourselves."""
    before = [
        (log, log.get_verbosity(), log.is_progress_bar_enabled()) for log in (diffusers_logging, transformers_logging)
    ]
    try:
        for log, _, _ in before:
            log.set_verbosity(log.CRITICAL)
            log.disable_progress_bar()
        yield
    finally:
        for log, verbosity, bars in before:
            log.set_verbosity(verbosity)
            if bars:
                log.enable_progress_bar()
