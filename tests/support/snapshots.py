"""A project whose snapshots are driven in this process, in the order in which the tool host drives them."""

import itertools
import json
import os
import subprocess
from pathlib import Path

from toolhost import git_mirror
from toolhost.folder_watcher import FolderWatcher
from toolhost.tools.common.call import Arguments
from toolhost.tools.snapshot import periods, steps
from toolhost.write_log import WriteLog, Writer, WriterTable

AUTHOR = {f"GIT_{role}_{key}": "a@b" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


class Project:
    """A project, which becomes the working directory, and its store of snapshots."""

    def __init__(self, top, watched=True):
        self.root = top.resolve() / "project"
        self.store = top / "store"
        self.watched = watched
        self.keys = itertools.count()
        self.writers = WriterTable()
        self.logs = {}
        self.root.mkdir()
        self.store.mkdir()
        os.chdir(self.root)

    def step(self, step, key, **more):
        return json.loads(steps.run(Arguments({"store": str(self.store), "key": key, "step": step, **more})))

    def begin(self, key, **more):
        git_mirror.update(str(self.root), str(self.store))
        skipped, folders = self.step("begin", key, **more)
        watcher = FolderWatcher(str(self.root), folders) if self.watched else None
        self.logs[key] = WriteLog(periods.log_path(self.store, key), str(self.root), key, watcher)
        self.writers.open_log(self.logs[key])
        return skipped

    def end(self, key):
        if write_log := self.logs.pop(key, None):
            self.writers.close_log(write_log)
        return self.step("end", key, interrupted=not write_log)

    def crash(self):
        """Lose all that the tool host has in memory."""
        for write_log in self.logs.values():
            if write_log.watcher:
                write_log.watcher.close()
        self.logs = {}
        self.writers = WriterTable()

    def call(self, key, path=""):
        return self.writers.counting(Writer([str(self.root / path)], key))

    def sh(self, command):
        return subprocess.check_output(["bash", "-ec", command], env=os.environ | AUTHOR, text=True)

    def shell(self, key, command):
        with self.call(key):
            self.sh(command)

    def write(self, key, path, text):
        with self.call(key, path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text)

    def turn(self, command, **more):
        self.begin(key := str(next(self.keys)), **more)
        self.shell(key, command)
        self.end(key)
        return key

    def files(self):
        def content(path):
            return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

        found = (Path(top, name) for top, *lists in os.walk(".") for names in lists for name in names)
        return {str(path): (path.lstat().st_mode, content(path)) for path in found}
