"""A bounded queue of work for one thread, whose tasks can be watched and cancelled."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from reground.errors import ReGroundError
from reground.studio.refusals import Refusal
from reground.studio.schemas import Problem, Stage, Status

logger = logging.getLogger(__name__)

REMEMBERED = 200  # tasks that can still be asked about once they have ended


class Cancelled(Exception):
    pass


class Task[T]:
    def __init__(self) -> None:
        self.id = f"{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"  # sorts by time, and cannot be guessed
        self.status: Status = "waiting"
        self.stage: Stage | None = None
        self.progress = 0.0
        self.preview: str | None = None
        self.preview_wanted = False
        self.result: T | None = None
        self.problem: Problem | None = None
        self.ended = Future[None]()
        self._lock, self._committed = threading.RLock(), False

    def cancel(self) -> None:
        """The task ends now. Its work stops at its next `check`, and leaves nothing behind."""
        with self._lock:
            if not self._committed:
                self._move_to("cancelled")

    def check(self) -> None:
        """For the work to call between its steps."""
        if self.status == "cancelled":
            raise Cancelled

    def commit(self) -> None:
        """The last `check`, before the work stores its result. It cannot be cancelled after this."""
        with self._lock:
            self.check()
            self._committed = True

    def do(self, work: Callable[["Task[T]"], T]) -> None:
        """An exception is not kept, since its frames would hold tensors."""
        try:
            self._move_to("running")
            self.check()
            self.result = work(self)
        except Cancelled:
            pass
        except ReGroundError as error:
            self.problem = Refusal.of(error, None).problem
        except OSError as error:
            self.problem = Problem(message=str(error))
        except Exception as error:
            logger.exception("A job failed.")
            self.problem = Problem(message=f"The job failed with {type(error).__name__}. The server's log has more.")
        self._move_to("failed" if self.problem else "done")

    def _move_to(self, status: Status) -> None:
        with self._lock:
            if not self.ended.done():
                self.status = status
                if status != "running":
                    self.ended.set_result(None)


class Tasks[T]:
    def __init__(self, most_waiting: int, worker: ThreadPoolExecutor) -> None:
        self._most_waiting, self._lock = most_waiting, threading.Lock()
        self._worker, self._tasks = worker, dict[str, Task[T]]()

    def check_room(self) -> None:
        if sum(not task.ended.done() for task in list(self._tasks.values())) > self._most_waiting:
            raise Refusal(f"The studio is busy: {self._most_waiting} jobs are waiting. Try again soon.", status=503)

    def submit(self, work: Callable[[Task[T]], T]) -> Task[T]:
        with self._lock:
            self.check_room()
            task = Task[T]()
            queued = self._worker.submit(task.do, work)
            task.ended.add_done_callback(lambda _: queued.cancel())
            self._tasks[task.id] = task
            for old in [known for known in self._tasks.values() if known.ended.done()][:-REMEMBERED]:
                del self._tasks[old.id]
        return task

    def find(self, id: str) -> Task[T]:
        if not (task := self._tasks.get(id)):
            raise Refusal("There is no such job. If it finished, it is in the history.", status=404)
        return task

    def close(self) -> None:
        for task in list(self._tasks.values()):
            task.cancel()
        self._worker.shutdown()
