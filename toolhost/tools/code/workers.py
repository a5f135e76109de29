"""Runs a function on many files in forked processes, to use every core and to survive a parser's crash or hang."""

import contextlib
import fcntl
import gc
import os
import pickle
import resource
import signal
from collections.abc import Callable, Generator, Sequence
from typing import Generic, Never, TypeVar

from toolhost.tools.code.source import UnparsableError
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quote_path

T = TypeVar("T")

MAX_CPU_SECONDS = 20.0  # For one file.
_MAX_MEMORY_BYTES = 3 << 30
_MAX_WORKERS = 8
_PIPE_SIZE = 1 << 20  # Large, so that a worker can run ahead while another is on a large file.


class WorkerFailedError(UnparsableError):
    """A worker could not finish a file, although the file is readable text."""


class _ParserProcess(Generic[T]):
    """A forked process that runs a function on some paths, and sends the pickled results through a pipe."""

    def __init__(self, function: Callable[[str], T], paths: Sequence[str]) -> None:
        read_fd, write_fd = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(read_fd, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self._pid = os.fork()
        if not self._pid:
            os.close(read_fd)
            _worker_main(function, paths, write_fd)
        os.close(write_fd)
        self._results = os.fdopen(read_fd, "rb")

    def next_result(self) -> T | UnparsableError:
        """Wait for the next path's result. A ToolError that is not about that one file is raised."""
        result: T | ToolError = pickle.load(self._results)
        if isinstance(result, ToolError) and not isinstance(result, UnparsableError):
            raise result
        return result

    def kill(self) -> None:
        """End the process and reap it. A second call does nothing."""
        if not self._results.closed:
            self._results.close()
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def map_files(
    function: Callable[[str], T], paths: Sequence[str]
) -> Generator[tuple[str, T | UnparsableError], None, None]:
    """Yield each path with its result, in order, as soon as it is ready. Closing the generator kills the workers."""
    count = min(len(os.sched_getaffinity(0)), _MAX_WORKERS, len(paths))
    workers = [_ParserProcess(function, paths[first::count]) for first in range(count)]
    try:
        for index, path in enumerate(paths):
            slot = index % count
            try:
                result = workers[slot].next_result()
            except (EOFError, pickle.UnpicklingError):
                # The worker died on this file. A new one takes over the rest of its paths.
                workers[slot].kill()
                workers[slot] = _ParserProcess(function, paths[index + count :: count])
                result = _limit_error(path)
            yield path, result
    finally:
        for worker in workers:
            worker.kill()


def _worker_main(function: Callable[[str], object], paths: Sequence[str], write_fd: int) -> Never:
    try:
        gc.disable()  # The work makes millions of objects, and no cycles.
        for kind, limit in ((resource.RLIMIT_DATA, _MAX_MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
            with contextlib.suppress(ValueError):  # The limit is lower already.
                resource.setrlimit(kind, (limit, limit))

        with open(write_fd, "wb") as pipe:
            for path in paths:
                signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # Its signal kills, even inside C code.
                try:
                    result = function(path)
                except MemoryError:
                    result = _limit_error(path)
                except ToolError as error:
                    result = error
                except Exception as error:
                    result = WorkerFailedError(
                        f"{quote_path(path)} failed unexpectedly ({error!r:.100}); use file_grep"
                    )
                pickle.dump(result, pipe)
                pipe.flush()
    finally:
        os._exit(0)


def _limit_error(path: str) -> WorkerFailedError:
    return WorkerFailedError(
        f"{quote_path(path)} broke the parser, or took over {MAX_CPU_SECONDS:g} s or {_MAX_MEMORY_BYTES >> 30} GiB; "
        "use a simpler query, or file_grep"
    )
