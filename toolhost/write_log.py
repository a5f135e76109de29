"""Records who could write in a project at each moment of a turn, as the evidence on which undo acts.

`toolhost.tools.snapshot.periods` has the format, and `attribution` beside it draws the conclusions.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from protocol.system import linux
from toolhost.folder_watcher import FolderWatcher, Sightings
from toolhost.paths import beneath, within
from toolhost.tools.snapshot.periods import EVERYWHERE, Period

log = logging.getLogger(__name__)

MAX_WATCHERS = 48
"""A user has 128 inotify instances by default. Beyond this, the oldest turn goes on by files' times alone."""


@dataclass(frozen=True, slots=True, eq=False)
class Writer:
    """A running call or background process that can write."""

    places: list[str]
    """The absolute paths at or beneath which it writes."""
    key: str = ""
    """The key of its turn's checkpoint, if it has one."""
    is_background: bool = False


class WriteLog:
    """One turn's log. A period ends whenever one of the turn's calls starts or ends, or a rival does during one."""

    def __init__(self, path: str, root: str, key: str, watcher: FolderWatcher | None) -> None:
        self.watcher = watcher
        self._path = path
        self._root = root
        self._key = key
        self._start = linux.coarse_time_ns()
        self._own: set[str] = set()
        self._rivals: set[str] = set()
        self._unwritten = b""
        """Periods that a full disk refused. They go first next time, so the log never has a hole."""

    def update(self, writers: set[Writer]) -> None:
        """Take note that these are now all the writers on this machine."""
        own = set()
        rivals = set()
        for writer in writers:
            places = set(map(self._relative_place, writer.places)) - {""}
            if writer.key != self._key:
                rivals |= places
            elif not writer.is_background:  # The turn's own background process proves nothing, and casts no doubt.
                own |= places

        if not own and not self._own:
            self._rivals |= rivals
        elif (own, rivals) != (self._own, self._rivals):
            self.end_period()
            if self.watcher:
                for place in own - self._own - {EVERYWHERE}:
                    self.watcher.watch_above(place)
            self._own = own
            self._rivals = rivals

    def end_period(self) -> None:
        """Append the current period to the log, and start the next."""
        next_start = linux.coarse_time_ns()
        seen = self.watcher.read() if self.watcher else Sightings({}, [], is_complete=False)
        period = Period(
            start=self._start, end=time.time_ns(), own=list(self._own), rivals=list(self._rivals), **seen._asdict()
        )
        self._start = next_start
        self._unwritten += period.encode()
        try:
            with open(self._path, "ab") as file:
                file.write(self._unwritten)
            self._unwritten = b""
        except OSError as error:
            log.info("cannot record a turn's writes, so undo may leave some alone: %s", error)

    def stop_watching(self) -> None:
        """End the period, and give up the watcher without waiting for the kernel."""
        self.end_period()
        if self.watcher:
            threading.Thread(target=self.watcher.close, daemon=True).start()
            self.watcher = None

    def _relative_place(self, place: str) -> str:
        """Return the part of the project that a writer's place covers, or "" if none."""
        if within(self._root, place):
            return EVERYWHERE
        return place[len(self._root) + 1 :] if beneath(place, self._root) else ""


class WriterTable:
    """All the writers on this machine, and the logs of the running turns, which hear of each that starts or ends."""

    def __init__(self) -> None:
        self._writers: set[Writer] = set()
        self._logs: list[WriteLog] = []
        """Oldest first."""

    def add(self, writer: Writer) -> None:
        """Count a writer from now on."""
        self._writers.add(writer)
        self._update_logs()

    def remove(self, writer: Writer) -> None:
        """Stop counting a writer."""
        self._writers.discard(writer)
        self._update_logs()

    @contextlib.contextmanager
    def counting(self, writer: Writer) -> Iterator[None]:
        """Count a writer while the block runs."""
        self.add(writer)
        try:
            yield
        finally:
            self.remove(writer)

    def open_log(self, write_log: WriteLog) -> None:
        """Keep a log up to date until it is closed."""
        self._logs.append(write_log)
        write_log.update(self._writers)
        watching = [each for each in self._logs if each.watcher]
        if len(watching) > MAX_WATCHERS:
            watching[0].stop_watching()

    def close_log(self, write_log: WriteLog) -> None:
        """Write a log's last period."""
        self._logs.remove(write_log)
        write_log.stop_watching()

    def _update_logs(self) -> None:
        for write_log in self._logs:
            write_log.update(self._writers)
