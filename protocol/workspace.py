"""The directories in which an agent works."""

import msgspec


class Workspace(msgspec.Struct, frozen=True):
    """A project directory, and the working directory in it. Both are real paths on the machine that runs the tools."""

    root: str
    """The project directory. Sandboxes, snapshots and residents are keyed on it, and sub-agents share it."""
    cwd: str
    """Where tools start. It differs from `root` only for a sub-agent that was given a directory of its own."""

    @classmethod
    def at(cls, directory: str) -> "Workspace":
        """Return a workspace whose root is also its working directory."""
        return cls(root=directory, cwd=directory)
