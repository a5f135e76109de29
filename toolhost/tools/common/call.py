"""What every tool call needs: its arguments, and errors that give the model both a cause and a remedy."""

import errno
import os

from protocol.text import replace_surrogates
from toolhost.tools.common import lookalike

_REMEDIES = {
    errno.ENOENT: "check the path, or find it with file_glob",
    errno.ENOTDIR: "a part of the path is a file, so check the path",
    errno.EISDIR: "name a file in it",
    errno.EACCES: "check its owner and mode, or use another path",
    errno.EROFS: "use a path that is writable",
    errno.ENOSPC: "nothing was changed, so make room on that disk and try again",
    errno.EDQUOT: "nothing was changed, so make room on that disk and try again",
    errno.EFBIG: "nothing was changed, so write less or raise `ulimit -f`",
    errno.ELOOP: "mend the link, which leads back to itself",
    errno.ENAMETOOLONG: "use a shorter name",
    errno.ETXTBSY: "stop the program that runs from it",
}


class ContentEnvelope(str):
    """A tool's result that is a JSON object of content blocks, such as an image, rather than plain text."""


class ToolError(Exception):
    """A tool call that cannot be carried out. The model reads the message."""


class Arguments:
    """The JSON arguments of a tool call, with checked access by type.

    An argument without a default is required. Null counts as absent, because models send it for what they mean to omit.
    """

    def __init__(self, values: dict[str, object]) -> None:
        self._values = values

    def text(self, name: str, default: str | None = None) -> str:
        """Return a string argument, which may be empty."""
        value = self._values.get(name)
        if value is None:
            value = default
        if value is None:
            raise ToolError(f"the argument `{name}` is missing")
        if not isinstance(value, str):
            raise ToolError(f"the argument `{name}` is not a string")
        return replace_surrogates(value)

    def nonempty_text(self, name: str, default: str | None = None) -> str:
        """Return a string argument that the kernel can take as a path or in a command line: one without a NUL.

        An empty string counts as absent.
        """
        value = self.text(name, default) or default
        if value is None:
            raise ToolError(f"the argument `{name}` is empty; give it a value")
        if "\0" in value:
            raise ToolError(f"the argument `{name}` holds a NUL character; remove it, or write an escape")
        return value

    def path(self, default: str | None = None) -> str:
        """Return the argument `path`, with a leading `~` or `$TMPDIR` expanded."""
        return expand_path(self.nonempty_text("path", default))

    def integer(self, name: str, default: int | None = None) -> int:
        """Return an integer argument. A whole float, such as 2.0, is accepted."""
        value = self._values.get(name)
        if value is None:
            if default is None:
                raise ToolError(f"the argument `{name}` is missing")
            return default
        if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
            raise ToolError(f"the argument `{name}` must be a whole number")
        return int(value)

    def number(self, name: str) -> float | None:
        """Return an optional number."""
        value = self._values.get(name)
        if isinstance(value, bool) or not isinstance(value, int | float | None):
            raise ToolError(f"the argument `{name}` must be a number")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        """Return a boolean argument. Null is false, whatever the default."""
        value = self._values.get(name, default)
        if not isinstance(value, bool | None):
            raise ToolError(f"the argument `{name}` must be true or false")
        return bool(value)


def expand_path(path: str) -> str:
    """Expand a leading `~` or `$TMPDIR`."""
    # Models are told that they may write to $TMPDIR. Unexpanded, it would become a folder in the project.
    first, slash, rest = path.partition("/")
    if first in ("$TMPDIR", "${TMPDIR}"):
        return os.environ.get("TMPDIR", "/tmp") + slash + rest
    return os.path.expanduser(path) if path.startswith("~") else path


def wrap_os_error(action: str, error: OSError) -> ToolError:
    """Return a ToolError that reads "cannot ACTION: CAUSE; REMEDY"."""
    # The tool host recognises a sandbox denial by the message of EACCES.
    number = errno.EACCES if error.errno == errno.EPERM else error.errno
    cause = os.strerror(number) if number else str(error)
    if number in (errno.EACCES, errno.EROFS) and "OLLIE_UNAME" in os.environ:
        return ToolError(f"cannot {action}: {cause}")  # The tool host knows the sandbox, and adds the remedy.
    remedy = _REMEDIES.get(number or 0, "look into it with the shell")
    if number == errno.ENOENT and isinstance(error.filename, str) and (similar := lookalike.find(error.filename)):
        remedy = f"a name that looks the same is there, so use {lookalike.describe(similar)}"
    return ToolError(f"cannot {action}: {cause}; {remedy}")


def which(program: str, search_path: str = "") -> str | None:
    """Find a program on PATH. Unlike `shutil.which`, this imports nothing and ignores relative entries."""
    for folder in (search_path or os.environ.get("PATH", os.defpath)).split(":"):
        path = f"{folder}/{program}"
        if folder.startswith("/") and os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    return None
