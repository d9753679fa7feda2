"""The one bounded queue through which all work with a model goes."""

import logging
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from reground.errors import ReGroundError
from reground.studio.schemas import Refusal

logger = logging.getLogger(__name__)

REMEMBERED = 200  # tasks that can still be asked about once they have ended


class Cancelled(Exception):
    pass


@dataclass
class Task:
    # Ids sort by time, and cannot be guessed.
    id: str = field(default_factory=lambda: f"{time.time_ns() // 1000:014x}{secrets.token_hex(6)}")
    future: Future[Any] = field(default_factory=Future)
    progress: float = 0.0
    preview: str | None = None
    preview_wanted: bool = False
    stopping: bool = False
    failure: str | None = None

    def cancel(self) -> None:
        self.stopping = True
        self.future.cancel()

    def do(self, work: Callable[["Task"], Any]) -> Any:
        """What `work` returns, or None. An exception is not kept, since its frames would hold tensors."""
        try:
            return work(self)
        except Cancelled:
            pass
        except (ReGroundError, OSError) as error:
            self.failure = str(error)
        except Exception as error:
            logger.exception("A job failed.")
            self.failure = f"The job failed with {type(error).__name__}. The server's log has the details."
        return None

    @property
    def result(self) -> Any:
        return None if self.future.cancelled() else self.future.result()

    def check(self) -> None:
        """For the work to call between its steps."""
        if self.stopping:
            raise Cancelled


class Tasks:
    def __init__(self, most_waiting: int, worker: ThreadPoolExecutor) -> None:
        self._most_waiting, self._lock = most_waiting, threading.Lock()
        self._executor, self._tasks = worker, OrderedDict[str, Task]()

    def check_room(self) -> None:
        if sum(not task.future.done() for task in list(self._tasks.values())) > self._most_waiting:
            raise Refusal(f"The studio is busy: {self._most_waiting} jobs are waiting. Try again soon.", status=503)

    def submit(self, work: Callable[[Task], Any]) -> Task:
        with self._lock:
            self.check_room()
            task = Task()
            task.future = self._executor.submit(task.do, work)
            self._tasks[task.id] = task
            for old in [known for known in self._tasks.values() if known.future.done()][:-REMEMBERED]:
                del self._tasks[old.id]
        return task

    def find(self, id: str) -> Task:
        if not (task := self._tasks.get(id)):
            raise Refusal("There is no such job. If it finished, it is in the history.", status=404)
        return task

    def close(self) -> None:
        for task in list(self._tasks.values()):
            task.cancel()
        self._executor.shutdown()
