"""Follows one session's files for the list of jobs. A file that has not changed costs one `stat`."""

import asyncio
import contextlib
import os

import msgspec
from msgspec.structs import replace

from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.progress import DETAIL_CHARS, AgentProgress
from actors.session import store
from protocol.errors import OllieError
from protocol.messages.session import Goal
from protocol.text import truncate_line


class JournalReader(msgspec.Struct, omit_defaults=True):
    """An agent's progress, and how much of its journal that covers."""

    progress: AgentProgress = msgspec.field(default_factory=AgentProgress)
    position: journal_file.Position = journal_file.START
    size: int = -1
    modified: float = 0
    """With `size`, the file as it was when it was last read to its end."""

    async def catch_up(self, path: str) -> bool:
        """Fold the records that have been added, and return whether the file had changed."""
        found = os.stat(path)
        if (found.st_size, found.st_mtime) == (self.size, self.modified):
            return False
        while self._read_batch(path):
            await asyncio.sleep(0)  # A long journal must not hold up the catalog.
        self.size = found.st_size
        self.modified = found.st_mtime
        return True

    def _read_batch(self, path: str) -> bool:
        """Fold some records, and return whether there may be more."""
        batch = journal_file.read_batch(path, self.position)
        if batch.has_restarted:
            self.progress = AgentProgress()
        for offset, record in batch.records:
            if isinstance(record, records.JournalHeader) and record.format > journal_file.FORMAT:
                journal_file.check_file_format(path)
            self.progress.apply(offset, record)
        self.position = batch.position
        return batch.has_more


class SessionReader(msgspec.Struct, omit_defaults=True):
    """What has been read of a session's goal and of its agents' journals."""

    journals: dict[str, JournalReader] = {}
    goal: Goal = msgspec.field(default_factory=Goal)
    """Each of its texts is cut to one line."""
    goal_version: tuple[int, int, float] = (0, 0, 0)
    """The inode, the size and the time of the `session.json` that `goal` is from."""

    @property
    def agents(self) -> dict[str, AgentProgress]:
        """Each agent's progress, by its id."""
        return {agent_id: journal.progress for agent_id, journal in self.journals.items()}

    @property
    def updated(self) -> float:
        """When a journal was last written or the goal ended, or 0 if neither has happened."""
        return max([self.goal.ended, *(journal.modified for journal in self.journals.values())])

    async def catch_up(self, directory: str) -> bool:
        """Read what has changed, and return whether anything had. Raise OllieError if a file cannot be read."""
        try:
            has_changed = await self._read_files(directory)
            # Work passes between agents, and to and from the goal, so it has ended only if a pass finds no change.
            is_unsettled = has_changed
            while is_unsettled and not any(journal.progress.has_work for journal in self.journals.values()):
                is_unsettled = await self._read_files(directory)
        except OSError as error:
            raise OllieError(f"cannot read {error.filename or directory}: {error.strerror}") from None
        return has_changed

    async def _read_files(self, directory: str) -> bool:
        has_changed = self._read_goal(directory)
        paths = journal_file.find_journals(directory)
        if paths.keys() != self.journals.keys():
            self.journals = {agent_id: self.journals.get(agent_id) or JournalReader() for agent_id in paths}
            has_changed = True
        for agent_id, journal in self.journals.items():
            try:
                has_changed |= await journal.catch_up(paths[agent_id])
            except FileNotFoundError:  # The agent has just been removed.
                journal.progress = AgentProgress()
                journal.position = journal_file.START
        return has_changed

    def _read_goal(self, directory: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            path = f"{directory}/{store.SESSION_FILE}"
            found = os.stat(path)
            version = (found.st_ino, found.st_size, found.st_mtime)
            if version != self.goal_version:
                goal = store.read_goal(path)
                ended = (goal.ended or found.st_mtime) if goal.status else 0  # The first release did not store it.
                self.goal = replace(_shorten(goal), ended=ended)
                self.goal_version = version
                return True
        return False


def _shorten(goal: Goal) -> Goal:
    check = goal.check
    if check:
        check = replace(check, cmd=truncate_line(check.cmd, DETAIL_CHARS), schema=truncate_line(check.schema))
    return replace(goal, text=truncate_line(goal.text, DETAIL_CHARS), options={}, check=check)
