"""Decides which of the changes between a turn's two snapshots the turn is known to have made.

A period is the turn's own for a path if one of its calls named that path, or could write there while no other turn
could. A change is the turn's if it was made in such a period, and the path was not seen to change in any other. When it
was made is known from the file's times, and from what the write log saw. Any other change is doubtful.
"""

import bisect
import collections
import os
import time
from collections.abc import Iterator

from protocol.system.linux import birth_time_ns, coarse_time_ns
from toolhost.tools.snapshot.entries import Change, is_folder, list_parents
from toolhost.tools.snapshot.periods import EVERYWHERE, Period


class Attribution:
    """The evidence about one turn, and the files as they are now."""

    def __init__(self, periods: list[Period], started_ns: int, was_interrupted: bool, doubted: list[str]) -> None:
        """`was_interrupted` means that for a part of the turn no log was kept. `doubted` was changed then."""
        self._periods = periods
        self._started_ns = started_ns
        self._trusts_times = _timestamps_match_clock()
        self._saw_everything = not was_interrupted and all(period.is_complete for period in periods if not period.own)
        self._touched = collections.defaultdict[str, list[Period]](list)
        self._replaced = collections.defaultdict[str, list[Period]](list)
        for period in periods:
            for path in period.touched:
                self._touched[path].append(period)
            for path in period.replaced_folders:
                self._replaced[path].append(period)
        self._shared = _find_shared(periods, doubted)

    def find_doubtful(self, changes: dict[str, Change]) -> set[str]:
        """Return the paths whose changes are not known to be the turn's alone."""
        doubtful = set()
        new_folders: dict[str, bool] = {}
        """Whether each folder that appeared during the turn is its own. Sorting puts a folder before its files."""
        for path, (old, new) in sorted(changes.items()):
            if self._was_seen_in_other_hands(path):
                is_own = False
            elif new is None:
                is_own = self._is_own_deletion(path)
            else:
                is_own = self._is_own_write(path, is_folder(new), new_folders.get(os.path.dirname(path)))
            if is_folder(new) and not is_folder(old):
                new_folders[path] = is_own
            if not is_own:
                doubtful.add(path)
        return doubtful

    def _was_seen_in_other_hands(self, path: str) -> bool:
        return path in self._shared or not all(_is_own(period, path) for period in self._folder_replacements(path))

    def _folder_replacements(self, path: str) -> list[Period]:
        return [period for folder in list_parents(path) for period in self._replaced.get(folder, ())]

    def _is_own_deletion(self, path: str) -> bool:
        sightings = self._touched.get(path)
        if (sightings and not sightings[-1].touched[path]) or self._folder_replacements(path):
            return True

        # It went unseen, so only a call that was not fully watched can have deleted it. Its folder's time must agree.
        if not self._trusts_times or not any(not each.is_complete and _is_own(each, path) for each in self._periods):
            return False
        folder = next(filter(os.path.isdir, [*reversed(list_parents(path)), "."]))
        periods = list(self._periods_at(os.stat(folder).st_ctime_ns))
        return any(period.own for period in periods) and not any(_reaches(period.rivals, path) for period in periods)

    def _is_own_write(self, path: str, is_a_folder: bool, in_own_folder: bool | None) -> bool:
        """`in_own_folder` is None unless the path's folder is new."""
        was_seen = path in self._touched
        if not self._trusts_times:
            return self._saw_everything and (was_seen or bool(in_own_folder))
        if was_seen and is_a_folder:
            return True
        if not was_seen and in_own_folder is False:
            return False

        try:
            changed_ns = os.lstat(path).st_ctime_ns
        except OSError:
            return False
        born_ns = birth_time_ns(path) or 0
        if any(period.own for period in self._periods_at(born_ns)):
            if is_a_folder:
                changed_ns = born_ns  # A folder's other times move with its files.
        elif self._periods and born_ns > self._periods[0].end:
            return False  # Somebody else made it during the turn, whatever the turn did to it later.
        if in_own_folder and changed_ns <= self._started_ns:
            return True  # It came with its folder.

        periods = list(self._periods_at(changed_ns))
        # What came with its folder may have been written under another name.
        own_periods = [period for period in periods if _is_own(period, path) or (in_own_folder and period.own)]
        if was_seen or any(path in each.own or (each.is_complete and not each.rivals) for each in own_periods):
            return bool(own_periods)
        # Neighbouring periods share a tick of the clock, and nothing else tells them apart.
        return bool(own_periods) and not any(_reaches(period.rivals, path) for period in periods)

    def _periods_at(self, time_ns: int) -> Iterator[Period]:
        """Yield the periods in which a file can have been given this timestamp."""
        index = bisect.bisect_left(self._periods, time_ns, key=lambda period: period.end)
        while index < len(self._periods) and self._periods[index].start <= time_ns:
            yield self._periods[index]
            index += 1


def _find_shared(periods: list[Period], doubted: list[str]) -> set[str]:
    """Return the paths that somebody else was seen to change, and those to which the turn may have moved their work."""
    shared = set(doubted)
    for period in periods:
        removed = {path for path, exists in period.touched.items() if not exists}.difference(period.replaced_folders)
        if removed & shared:  # A call such as `mv` or `gzip` may have put it in any file that it wrote.
            shared.update(path for path, exists in period.touched.items() if exists)
        shared.update(path for path in period.touched if not _is_own(period, path))
    return shared


def _is_own(period: Period, path: str) -> bool:
    if any(place == path or place.startswith(f"{path}/") for place in period.own):
        return True  # A call named this very file, and held its lock.
    return _reaches(period.own, path) and not _reaches(period.rivals, path)


def _reaches(places: list[str], path: str) -> bool:
    """Return whether a write to one of these places can change a path. It can also create the folders above it."""
    return any(
        place in (EVERYWHERE, path) or path.startswith(f"{place}/") or place.startswith(f"{path}/") for place in places
    )


def _timestamps_match_clock() -> bool:
    """Return whether a new file here gets this machine's time.

    A file server uses its own clock, and some file systems keep only whole seconds.
    """
    before = coarse_time_ns()
    try:
        with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as probe:
            return before <= os.fstat(probe.fileno()).st_ctime_ns <= time.time_ns()
    except OSError:
        return False
