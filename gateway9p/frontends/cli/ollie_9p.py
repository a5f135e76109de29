"""usage: ollie-9p [-a ADDR] [-r] VERB PATH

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

import codecs
import os
import sys

from gateway9p import codec
from gateway9p.client.ninep import Disconnected, NinePClient, NoSuchPathError, expand
from gateway9p.frontends import console
from protocol.errors import ConfigError, NotFound, OllieError, did_you_mean
from protocol.text import strip_ansi

MODES = {"read": codec.OREAD, "write": codec.OWRITE, "rdwr": codec.ORDWR, "rdwrs": codec.ORDWR}
PATHS = {"ls": 1, "stat": 1, "read": 1, "write": 1, "rdwr": 1, "rdwrs": 1, "rm": 1, "mv": 2}
_for_terminal = codecs.getincrementaldecoder("utf-8")("replace")


def describe(stat: codec.Stat) -> str:
    kind = "d" if stat.mode & codec.DMDIR else "-"
    rights = "".join(letter if stat.mode & 0o400 >> place else "-" for place, letter in enumerate("rwx" * 3))
    return f"{kind}{rights} {stat.uid} {stat.length:6} {stat.name}"


def emit(data: bytes) -> None:
    # Tool output and plans are other people's text. A terminal must not obey it.
    sys.stdout.buffer.write(strip_ansi(_for_terminal.decode(data)).encode() if sys.stdout.isatty() else data)
    sys.stdout.buffer.flush()


def transfer(tree: NinePClient, verb: str, path: str, by_line: bool) -> None:
    with tree.open(path, MODES[verb]) as file:
        if file.is_directory:
            raise OllieError("Is a directory; `ls` lists it")
        if verb != "read":
            data = os.read(0, tree.iounit)
            file.write(data)
            while data and (data := os.read(0, tree.iounit)):
                file.write(data)
        if verb != "write":
            for chunk in (line + b"\n" for line in file.lines()) if by_line else file.chunks():
                emit(chunk)


def persist(address: str, verb: str, path: str) -> None:
    """The answer is held back until it is whole, so that a second try does not print any of it twice."""
    import time

    data, failures = b"" if verb == "read" else sys.stdin.buffer.read(), 0
    while True:
        try:
            tree, failures = NinePClient(address), 0
            with tree.open(path, MODES[verb]) as file:
                if verb != "read":
                    file.write(data)
                answer = b"" if verb == "write" else b"".join(file.chunks())
            return emit(answer)
        except Disconnected:
            if (failures := failures + 1) > 300:
                raise
            time.sleep(0.1)


def perform(tree: NinePClient, verb: str, paths: list[str], long: bool) -> None:
    path = paths[0]
    if verb == "ls":
        stat = tree.stat(path)
        for entry in tree.entries(path) if stat.mode & codec.DMDIR else [stat]:
            print(describe(entry) if long else entry.name)
    elif verb == "stat":
        stat = tree.stat(path)
        print(f"{describe(stat)} qid={stat.qid.path:016x} version={stat.qid.version}")
    elif verb == "rm":
        tree.remove(path)
    elif verb == "mv":
        parent, _, name = paths[1].rstrip("/").rpartition("/")
        if not name or parent.strip("/") not in ("", path.strip("/").rpartition("/")[0]):
            raise OllieError("mv renames in place; give a new name in the same directory")
        tree.rename(path, name)
    else:
        transfer(tree, verb, path, long)


def alternatives(address: str, path: str) -> str:
    """What is there, where a path goes astray. The service may not say: Linux wants its bare words."""
    folder = ""
    try:
        tree = NinePClient(address)
        for name in filter(None, path.split("/")[: codec.MAX_WALK]):
            try:
                tree.walk(f"{folder}/{name}")
            except NotFound:
                known = [entry.name for entry in tree.entries(folder)]
                return f"; {did_you_mean(name, known)}" if len(known) <= 50 else "; `ls` lists what there is"
            folder += f"/{name}"
    except OllieError:
        pass
    return ""


def command(words: list[str]) -> int:
    if not words or {"-h", "--help"} & set(words):
        print(__doc__, file=sys.stdout if words else sys.stderr)
        return 0 if words else console.USAGE
    address = ""
    if words[0] == "-a":
        if len(words) < 3:
            raise ConfigError("-a takes the socket's path, and a verb follows it; see --help")
        address, words = words[1], words[2:]
    if again := words[0] == "-r":
        if words[1:2] not in (["read"], ["write"], ["rdwr"]):
            raise ConfigError("-r goes with read, write or rdwr; see --help")
        del words[0]
    verb, *paths = words
    if verb not in PATHS:
        raise ConfigError(f"unknown verb {verb[:40]!r}; {did_you_mean(verb, list(PATHS))}")
    if long := verb in ("ls", "read") and paths[:1] == ["-l"]:
        del paths[0]
    paths = [expand(path) for path in paths] or [""] * (verb == "ls")
    if len(paths) != PATHS[verb]:
        raise ConfigError(f"{verb} takes {'a path and a name' if verb == 'mv' else 'one path'}; see --help")
    try:
        if again:
            persist(address, verb, paths[0])
        else:
            perform(NinePClient(address), verb, paths, long)
    except Disconnected:
        raise
    except OllieError as error:
        help = alternatives(address, paths[0]) if isinstance(error, NoSuchPathError) else ""
        raise OllieError(f"{paths[0] or '/'}: {error}{help}") from None
    return 0


def main() -> int:
    return console.guarded("ollie-9p", lambda: command(sys.argv[1:]))
