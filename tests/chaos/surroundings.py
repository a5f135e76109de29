"""What goes wrong around the service: the model's server, the disk, and a person who edits the project."""

import contextlib
import itertools
import math
import os
import shutil
import subprocess
import threading
import time
from typing import NamedTuple

from support.model import refuse


class FlakyServer:
    """Makes the scripted model refuse every request for a while."""

    def __init__(self, model):
        self.refused = 0
        self._status = 0
        self._until = 0
        model.brain = self._choose_step

    def refuse_for(self, seconds, status):
        self._status = status
        self._until = time.monotonic() + seconds
        return True

    def _choose_step(self, exchange):
        remaining = self._until - time.monotonic()
        if remaining <= 0:
            return None
        self.refused += 1
        if self._status == 429:
            return refuse(429, "Rate limit reached", Retry_After=math.ceil(remaining))
        return refuse(self._status, "Overloaded")


class SmallDisk:
    """A tmpfs as the world's home, which holds all of Ollie's files. The caller needs a mount namespace of its own."""

    def __init__(self, world):
        self._home = world.home
        self._filler = world.home / "filler"
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "small", self._home], check=True)
        world.backend()

    def fill_for(self, seconds):
        """Take all free space, unless the disk is full already."""
        if self._filler.exists():
            return False
        with open(self._filler, "wb", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                space = os.statvfs(self._home)
                os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, space.f_bavail * space.f_frsize)
        threading.Timer(seconds, self._filler.unlink).start()
        return True

    def close(self):
        subprocess.run(["umount", "--lazy", self._home], check=True)
        shutil.rmtree(self._home.parent)


class TypedLine(NamedTuple):
    """One line that the typist appended to a file, with the times just before and after the write."""

    text: str
    file: str
    started_at: float
    ended_at: float

    def overlaps(self, start, end):
        """Return whether the write fell in a span of time, as far as the kernel's coarse file times can tell."""
        return self.started_at < end + 0.02 and start - 0.02 < self.ended_at


class Typist:
    """A person who appends lines to a project's files at any moment. Each line is unique, so a loss shows."""

    SHARED_FILE = "shared.txt"
    """The one file that the agent appends to as well."""

    def __init__(self, project):
        self.project = project
        self.lines = []
        self._numbers = itertools.count()

    def edit(self, rng):
        number = next(self._numbers)
        name = rng.choice([self.SHARED_FILE, f"mine-{rng.randrange(4)}.txt", f"new-{number // 20}.txt"])
        line = f"typed {number}."
        started_at = time.time()
        with open(self.project / name, "a") as file:
            print(line, file=file, flush=True)
            if not os.fstat(file.fileno()).st_nlink:  # Undo replaced the file while it was open: a documented limit.
                return False
        self.lines.append(TypedLine(text=line, file=name, started_at=started_at, ended_at=time.time()))
        return True
