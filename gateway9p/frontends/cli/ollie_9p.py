"""The `ollie-9p` command: the raw client of the file tree, for scripts and tools."""

import codecs
import os
import sys

from gateway9p import codec
from gateway9p.client.ninep import DisconnectedError, NinePClient, NinePFile, NoSuchPathError, expand_path
from gateway9p.frontends import console
from protocol.errors import ConfigError, NotFound, OllieError, did_you_mean
from protocol.text import strip_ansi

_USAGE = """\
usage: ollie-9p [-a ADDR] [-r] VERB PATH

The raw client of Ollie's file tree. `ollie-9p read help` describes every file.

  ls [-l] [PATH]   list a directory
  stat PATH        describe a file
  read [-l] PATH   copy a file or a stream to stdout; with -l, only ever whole lines
  write PATH       copy stdin to a file
  rdwr PATH        write stdin, then print the answer
  rdwrs PATH       write stdin, then follow the stream
  rm PATH          remove a session or an agent
  mv PATH NAME     rename one

ADDR is the socket's path; the default is $OLLIE_ADDR, or else the running service's.
-r repeats the request if the service crashes under it; give such a request an id.
$OLLIE_SESSION_ID and $OLLIE_UNAME are expanded in PATH.

example: echo 'list the files' | ollie-9p rdwr session/work/agent/main/prompt"""

OPERAND_COUNTS = {"ls": 1, "stat": 1, "read": 1, "write": 1, "rdwr": 1, "rdwrs": 1, "rm": 1, "mv": 2}
"""Every verb, with the number of operands that it takes."""
_OPEN_MODES = {"read": codec.OREAD, "write": codec.OWRITE, "rdwr": codec.ORDWR, "rdwrs": codec.ORDWR}
_RETRYABLE_VERBS = ("read", "write", "rdwr")
_MAX_RETRIES = 300
_RETRY_SECONDS = 0.1
_MAX_SUGGESTIONS = 50

_terminal_decoder = codecs.getincrementaldecoder("utf-8")("replace")
"""It is incremental because a character may be split between two reads."""


def main() -> int:
    """Run `ollie-9p`, and return its exit code."""
    return console.run_command("ollie-9p", lambda: _dispatch(sys.argv[1:]))


def _dispatch(argv: list[str]) -> int:
    if not argv:
        print(_USAGE, file=sys.stderr)
        return console.EXIT_USAGE
    if "-h" in argv or "--help" in argv:
        print(_USAGE)
        return 0

    address = ""
    if argv[0] == "-a":
        if len(argv) < 3:
            raise ConfigError("-a takes the socket's path, and a verb follows it; see --help")
        _, address, *argv = argv
    retry = argv[0] == "-r"
    if retry:
        del argv[0]
        if not argv or argv[0] not in _RETRYABLE_VERBS:
            raise ConfigError("-r goes with read, write or rdwr; see --help")

    verb, *operands = argv
    if verb not in OPERAND_COUNTS:
        raise ConfigError(f"unknown verb {verb[:40]!r}; {did_you_mean(verb, list(OPERAND_COUNTS))}")
    l_flag = verb in ("ls", "read") and operands[:1] == ["-l"]
    if l_flag:
        del operands[0]
    operands = [expand_path(operand) for operand in operands]
    if verb == "ls" and not operands:
        operands = [""]
    if len(operands) != OPERAND_COUNTS[verb]:
        raise ConfigError(f"{verb} takes {'a path and a name' if verb == 'mv' else 'one path'}; see --help")

    path = operands[0]
    try:
        if retry:
            _transfer_retrying(address, verb, path)
        else:
            run_verb(NinePClient(address), verb, operands, l_flag)
    except DisconnectedError:
        raise
    except OllieError as error:
        hint = _suggest_names(address, path) if isinstance(error, NoSuchPathError) else ""
        raise OllieError(f"{path or '/'}: {error}{hint}") from None
    return 0


def run_verb(tree: NinePClient, verb: str, operands: list[str], l_flag: bool) -> None:
    """Run one verb with stdin and stdout. `l_flag` asks `ls` for a long listing, and `read` for whole lines."""
    path = operands[0]
    if verb == "ls":
        stat = tree.stat(path)
        entries = tree.entries(path) if stat.mode & codec.DMDIR else [stat]
        for entry in entries:
            print(_format_stat(entry) if l_flag else entry.name)
    elif verb == "stat":
        stat = tree.stat(path)
        print(f"{_format_stat(stat)} qid={stat.qid.path:016x} version={stat.qid.version}")
    elif verb == "rm":
        tree.remove(path)
    elif verb == "mv":
        _rename(tree, path, operands[1])
    else:
        _transfer(tree, verb, path, by_line=l_flag)


def _format_stat(stat: codec.Stat) -> str:
    """Describe a file as `ls -l` does."""
    kind = "d" if stat.mode & codec.DMDIR else "-"
    permissions = "".join(letter if stat.mode & (0o400 >> index) else "-" for index, letter in enumerate("rwxrwxrwx"))
    return f"{kind}{permissions} {stat.uid} {stat.length:6} {stat.name}"


def _rename(tree: NinePClient, path: str, target: str) -> None:
    """Rename `path`. The target is a bare name, or a path in the same directory."""
    directory = path.strip("/").rpartition("/")[0]
    target_directory, _, name = target.rstrip("/").rpartition("/")
    if not name or target_directory.strip("/") not in ("", directory):
        raise OllieError("mv renames in place; give a new name in the same directory")
    tree.rename(path, name)


def _transfer(tree: NinePClient, verb: str, path: str, by_line: bool) -> None:
    """Copy stdin to a file, the file to stdout, or both, passing data on as it arrives."""
    with tree.open(path, _OPEN_MODES[verb]) as file:
        if file.is_directory:
            raise OllieError("Is a directory; `ls` lists it")
        if verb != "read":
            _copy_stdin(file, tree.iounit)
        if verb != "write":
            chunks = (line + b"\n" for line in file.lines()) if by_line else file.chunks()
            for chunk in chunks:
                _write_stdout(chunk)


def _copy_stdin(file: NinePFile, chunk_size: int) -> None:
    data = os.read(0, chunk_size)
    if not data:
        file.write(b"")  # An empty write is how a file is emptied.
    while data:
        file.write(data)
        data = os.read(0, chunk_size)


def _transfer_retrying(address: str, verb: str, path: str) -> None:
    """Transfer, and start again whenever the connection is lost.

    The answer is held back until it is whole, so that a second attempt prints none of it twice.
    """
    import time

    data = b"" if verb == "read" else sys.stdin.buffer.read()
    failures = 0
    while True:
        try:
            tree = NinePClient(address)
            failures = 0
            with tree.open(path, _OPEN_MODES[verb]) as file:
                if verb != "read":
                    file.write(data)
                answer = b"" if verb == "write" else file.read_all()
            _write_stdout(answer)
            return
        except DisconnectedError:
            failures += 1
            if failures > _MAX_RETRIES:
                raise
            time.sleep(_RETRY_SECONDS)


def _write_stdout(data: bytes) -> None:
    if sys.stdout.isatty():
        # Tool output and plans are untrusted text, so a terminal must not obey their control sequences.
        data = strip_ansi(_terminal_decoder.decode(data)).encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _suggest_names(address: str, path: str) -> str:
    """Return a suffix for an error message, with the names that do exist at the point where a path goes wrong.

    The service cannot add this itself, because Linux maps only the bare error text to ENOENT.
    """
    names = [name for name in path.split("/")[: codec.MAX_WALK] if name]
    directory = ""
    try:
        tree = NinePClient(address)
        for name in names:
            try:
                tree.walk(f"{directory}/{name}")
            except NotFound:
                existing = [entry.name for entry in tree.entries(directory)]
                if len(existing) > _MAX_SUGGESTIONS:
                    return "; `ls` lists what there is"
                return f"; {did_you_mean(name, existing)}"
            directory += f"/{name}"
    except OllieError:
        pass
    return ""
