"""Works through files in forked processes: on every core, and out of reach of a parser that runs wild."""

import contextlib
import fcntl
import gc
import os
import pickle
import resource
import signal
from collections.abc import Callable, Generator, Sequence
from typing import Generic, Never, TypeVar

from toolhost.tools.code.source import Unfit
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.display import quoted

T = TypeVar("T")
SECONDS = 20.0  # of processor time, for one file
_MEMORY = 3 << 30
_WORKERS = 8
_PIPE = 1 << 20  # lets a worker run ahead while another has a large file


class Lost(Unfit):
    """A file that is text like any other, but whose work could not be finished."""


def each(work: Callable[[str], T], paths: Sequence[str]) -> Generator[tuple[str, T | Unfit], None, None]:
    """The results in order, as they come. Closing the generator ends the work."""
    count = min(len(os.sched_getaffinity(0)), _WORKERS, len(paths))
    workers = [_Worker(work, paths[first::count]) for first in range(count)]
    try:
        for number, path in enumerate(paths):
            try:
                result = workers[number % count].take()
            except (EOFError, pickle.UnpicklingError):
                workers[number % count].end()
                workers[number % count] = _Worker(work, paths[number + count :: count])
                result = _too_much(path)
            yield path, result
    finally:
        for worker in workers:
            worker.end()


def _too_much(path: str) -> Lost:
    return Lost(
        f"{quoted(path)} broke the parser, or took over {SECONDS:g} s or {_MEMORY >> 30} GiB; "
        "use a simpler query, or file_grep"
    )


class _Worker(Generic[T]):
    def __init__(self, work: Callable[[str], T], paths: Sequence[str]) -> None:
        ours, theirs = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, _PIPE)
        self._pid = os.fork()
        if not self._pid:
            os.close(ours)
            _serve(work, paths, theirs)
        os.close(theirs)
        self._results = os.fdopen(ours, "rb")

    def take(self) -> T | Unfit:
        result: T | ToolError = pickle.load(self._results)
        if isinstance(result, ToolError) and not isinstance(result, Unfit):
            raise result
        return result

    def end(self) -> None:
        if not self._results.closed:
            self._results.close()
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _serve(work: Callable[[str], object], paths: Sequence[str], pipe: int) -> Never:
    try:
        gc.disable()  # The work makes millions of objects, and no cycle.
        for kind, most in ((resource.RLIMIT_DATA, _MEMORY), (resource.RLIMIT_CORE, 0)):
            with contextlib.suppress(ValueError):  # It is lower already.
                resource.setrlimit(kind, (most, most))
        with open(pipe, "wb") as results:
            for path in paths:
                signal.setitimer(signal.ITIMER_PROF, SECONDS)  # Its signal kills, also inside C code.
                try:
                    result = work(path)
                except MemoryError:
                    result = _too_much(path)
                except ToolError as failure:
                    result = failure
                except Exception as error:
                    result = Lost(f"{quoted(path)} failed unexpectedly ({error!r:.100}); use file_grep")
                pickle.dump(result, results)
                results.flush()
    finally:
        os._exit(0)
