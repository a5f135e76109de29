"""What every tool needs: its arguments, and a way to fail that names the cause and the cure."""

import errno
import os
import re

_SURROGATE = re.compile("[\ud800-\udfff]")
_CURES = {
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


class Envelope(str):
    """An answer that is content blocks, as JSON, and not text."""


class ToolError(Exception):
    """A call that cannot be done. The model reads the message."""


def explain(action: str, error: OSError) -> ToolError:
    # The host knows a denial by the words of EACCES.
    number = errno.EACCES if error.errno == errno.EPERM else error.errno
    cause = os.strerror(number) if number else str(error)
    return ToolError(f"cannot {action}: {cause}; {_CURES.get(number or 0, 'look into it with the shell')}")


class Arguments:
    """Models send null for what they mean to leave out, so null counts as absent."""

    def __init__(self, values: dict[str, object]) -> None:
        self._values = values

    def text(self, name: str, default: str | None = None) -> str:
        value = self._values.get(name)
        if value is None:
            value = default
        if not isinstance(value, str):
            raise ToolError(f"the argument `{name}` {'is missing' if value is None else 'is not a string'}")
        return _scrub(value)

    def word(self, name: str, default: str | None = None) -> str:
        """Text that goes to the kernel, as a path or as part of a command line."""
        value = self.text(name, default) or default
        if value is None:
            raise ToolError(f"the argument `{name}` is empty; give it a value")
        if "\0" in value:
            raise ToolError(f"the argument `{name}` holds a NUL character; remove it, or write an escape")
        return value

    def path(self, default: str | None = None) -> str:
        path = self.word("path", default)
        # Models are told that they may write there, and would make a folder of that name in the project.
        first, slash, rest = path.partition("/")
        if first in ("$TMPDIR", "${TMPDIR}"):
            return os.environ.get("TMPDIR", "/tmp") + slash + rest
        return os.path.expanduser(path) if path.startswith("~") else path

    def number(self, name: str, default: int | None = None) -> int:
        value = self._values.get(name)
        if value is None:
            if default is None:
                raise ToolError(f"the argument `{name}` is missing")
            return default
        if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
            raise ToolError(f"the argument `{name}` must be a whole number")
        return int(value)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._values.get(name, default)
        if not isinstance(value, bool | None):
            raise ToolError(f"the argument `{name}` must be true or false")
        return bool(value)


def utf8(text: str) -> bytes:
    return _scrub(text).encode()


def which(program: str) -> str | None:
    """Like `shutil.which`, without its imports, and never out of the working directory."""
    for folder in os.environ.get("PATH", os.defpath).split(":"):
        path = f"{folder}/{program}"
        if folder.startswith("/") and os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    return None


def _scrub(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
