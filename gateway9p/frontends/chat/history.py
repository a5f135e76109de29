"""Earlier prompts, from every chat. The file has one JSON string to a line, and only the user can read it."""

import contextlib
import json
import os
from collections.abc import Iterator

from prompt_toolkit.history import History

from protocol.system import disk, paths

KEPT_BYTES = 1 << 20
"""How much of the file's end is read. At twice this size, the file is cut back to it."""


class PromptHistory(History):
    """The history that Up and Ctrl-R go through."""

    def __init__(self) -> None:
        super().__init__()
        self._path = paths.state("history")

    def add(self, text: str, save: bool) -> None:
        """Add an entry for this chat, unless it is blank or a repeat. With `save`, later chats get it too."""
        if not text.strip() or self._loaded_strings[:1] == [text]:
            return
        self._loaded_strings.insert(0, text)
        if save:
            self.store_string(text)

    def load_history_strings(self) -> Iterator[str]:
        """Yield the saved entries, newest first, and skip damaged lines."""
        with contextlib.suppress(OSError):
            for line in reversed(self._read_tail()):
                with contextlib.suppress(ValueError, RecursionError):
                    entry = json.loads(line)
                    if isinstance(entry, str):
                        yield entry

    def store_string(self, string: str) -> None:
        """Append an entry to the file. Errors are ignored, because a full disk must not cost the user a prompt."""
        with contextlib.suppress(OSError, disk.DiskError):
            paths.make_private_dir(paths.state())
            fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with open(fd, "a") as file:
                file.write(json.dumps(string) + "\n")
            if os.path.getsize(self._path) > 2 * KEPT_BYTES:
                disk.write_atomic(self._path, b"".join(self._read_tail()))

    def _read_tail(self) -> list[bytes]:
        with open(self._path, "rb") as file:
            start = max(os.fstat(file.fileno()).st_size - KEPT_BYTES, 0)
            file.seek(start)
            lines = file.readlines()
        return lines[1:] if start else lines  # The seek may have landed inside a line.
