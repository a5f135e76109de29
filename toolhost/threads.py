"""The executor behind `asyncio.to_thread` in the tool host, which works even when no thread can be started."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class FallbackExecutor(ThreadPoolExecutor):
    """Runs each function in a new thread or, if the user is at the limit on processes, in the caller's.

    It uses nothing of its base class, which asyncio demands of a default executor.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Start a function, and return the future of its result."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        try:
            threading.Thread(target=run).start()
        except RuntimeError:
            run()
        return future
