"""Fetching a local language model ahead of loading it, so that an interface can ask first and show progress."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from tqdm import tqdm

from reground.planning.waiting import wait_for
from reground.weights.hub import CONFIG_SUFFIXES, download_failure

_NEEDED = [*(f"*{suffix}" for suffix in CONFIG_SUFFIXES), "model*.safetensors"]


class _Hidden(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


@dataclass(frozen=True)
class Download:
    model: str
    files: dict[str, int]  # those that the cache lacks, with their sizes

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def fetch(self, on_progress: Callable[[int], None]) -> None:
        """`on_progress` is given the bytes fetched so far, and may raise to cancel.

        A file on Xet storage cannot be stopped, and goes on into the cache in the background.
        """
        fetched, cancelled = dict.fromkeys(self.files, 0), False

        def fetch_file(name: str, size: int) -> None:
            class Meter(_Hidden):
                def update(self, n: int = 1) -> None:
                    if cancelled:
                        raise InterruptedError
                    self.n += n
                    # Xet storage has two bars for a file: one for the network and one for the disk.
                    fetched[name] = max(fetched[name], min(self.n, size))

            hf_hub_download(self.model, name, tqdm_class=Meter)

        def fetch_all() -> None:
            for name, size in self.files.items():
                fetch_file(name, size)

        try:
            outcome = wait_for(fetch_all, lambda: on_progress(sum(fetched.values())))
        finally:
            cancelled = True
        if error := outcome.exception():
            raise download_failure(self.model, error, way_out="") from error
        on_progress(self.size)


def pending_download(model: str) -> Download | None:
    """What loading `model` would fetch. None for a folder, a cached model, or a fault that loading will report."""
    if Path(model).exists():
        return None
    try:
        files = snapshot_download(
            model, allow_patterns=_NEEDED, ignore_patterns="*/*", dry_run=True, tqdm_class=_Hidden
        )
    except Exception:  # the Hub client's errors have no common base
        return None
    missing = {file.filename: file.file_size or 0 for file in files if file.will_download}
    # A cached model may lack small files that transformers never reads.
    return Download(model, missing) if any(name.endswith(".safetensors") for name in missing) else None
