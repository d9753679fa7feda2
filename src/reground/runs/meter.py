"""The time and the peak memory of a stretch of work."""

import threading
import time
from typing import Self

import psutil
import torch

SAMPLE_SECONDS = 0.02


class Meter:
    """Memory is what CUDA has allocated, or on other devices the process's resident size."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._done = device, threading.Event()
        self.seconds, self.peak_bytes = 0.0, 0

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        self._started = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._started
        self._done.set()
        self._watcher.join()
        if self._device.type == "cuda":
            self.peak_bytes = torch.cuda.max_memory_allocated(self._device)

    def _watch(self) -> None:
        process = psutil.Process()
        self.peak_bytes = process.memory_info().rss
        while not self._done.wait(SAMPLE_SECONDS):
            self.peak_bytes = max(self.peak_bytes, process.memory_info().rss)
