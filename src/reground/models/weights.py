"""Loading one component strictly: every weight is used, and none is made up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers.utils.logging as diffusers_logging
import torch
import transformers.utils.logging as transformers_logging

from reground.errors import ModelError
from reground.models.hub import best_weights, download_failure


def load_component(kind: Any, folder: Path, device: torch.device, dtype: torch.dtype, **config: Any) -> Any:
    """A frozen diffusers or transformers model of class `kind`. `config` overrides entries of its config."""
    files = best_weights([path.name for path in folder.glob("*")])
    if not files:
        raise ModelError(f"{folder} has no weights. If a download was cut short, run again while online.")
    with reading(folder):
        module, report = kind.from_pretrained(
            str(folder),
            dtype=dtype,
            variant="fp16" if ".fp16" in files[0] else None,
            use_safetensors=files[0].endswith(".safetensors"),
            output_loading_info=True,
            **config,
        )
    _check_report(folder, report, ("missing", "unexpected", "mismatched"))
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


def _check_report(place: object, report: dict[str, Any], faults: tuple[str, ...]) -> None:
    for fault in faults:
        # Old CLIP checkpoints store their position ids, which are constants.
        if names := sorted(str(name) for name in report[f"{fault}_keys"] if not str(name).endswith("position_ids")):
            raise ModelError(
                f"{place} has {len(names)} {fault} weights, such as {names[0]}. "
                "Its config and its weights belong to different models; get the checkpoint again."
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
