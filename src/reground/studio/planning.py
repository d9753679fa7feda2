"""The language model: fetched and loaded when it is first asked, and run beside the images, not in their queue."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from reground.planning.download import Download, pending_download
from reground.planning.plan import Plan
from reground.planning.planner import Planner
from reground.spec.scene import Scene
from reground.studio.schemas import PlannerState
from reground.studio.tasks import Task


class LanguageModel:
    def __init__(self, load: Callable[[], Planner], local_name: str | None, worker: ThreadPoolExecutor) -> None:
        """`local_name` is None for a server's model. `worker` is the thread that makes the images."""
        self._load, self._local_name, self._worker = load, local_name, worker
        self._planner: Planner | None = None
        self._downloading: PlannerState | None = None

    def state(self) -> PlannerState:
        if state := self._downloading:
            return state
        download = self._pending_download()
        return PlannerState(model=self._local_name, download_bytes=download.size if download else 0)

    def ask(self, scene: Scene | None, text: str, task: Task[Plan]) -> Plan:
        if download := self._pending_download():
            self._fetch(download, task)
        if not self._planner:
            # transformers changes PyTorch's default dtype while it loads, which must not happen during an image.
            self._planner = self._worker.submit(self._load).result() if self._local_name else self._load()
        planner = self._planner
        # A thread that ends takes its OpenMP team with it. One that stayed would slow every later image.
        with ThreadPoolExecutor(1) as thread:
            if scene:
                return thread.submit(planner.edit, scene, text, check=task.check).result()
            return thread.submit(planner.plan, text, check=task.check).result()

    def _pending_download(self) -> Download | None:
        return pending_download(self._local_name) if self._local_name and not self._planner else None

    def _fetch(self, download: Download, task: Task[Plan]) -> None:
        def report(fetched: int) -> None:
            task.check()
            self._downloading = PlannerState(model=download.model, download_bytes=download.size, fetched_bytes=fetched)

        try:
            download.fetch(report)
        finally:
            self._downloading = None
