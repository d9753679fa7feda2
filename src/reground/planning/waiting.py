"""Waiting for network calls, which cannot be interrupted, in a way that can be."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

Check = Callable[[], None]  # called often during slow work; it raises to cancel the work

POLL_SECONDS = 0.1


def carry_on() -> None:
    """The check that never cancels."""


def wait_for[Outcome](work: Callable[[], Outcome], check: Check, timeout: float = math.inf) -> Future[Outcome]:
    """Run `work` in a thread until it ends or the time is up. Unfinished work is abandoned."""
    future, deadline = Future[Outcome](), time.monotonic() + timeout

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([future], POLL_SECONDS).done and time.monotonic() < deadline:
        check()
    return future
