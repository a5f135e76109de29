"""`ollie install-models`, as a program of its own: the commands import no actor's code."""

import asyncio
import hashlib
import os
import shutil
import signal
import sys

from actors.embedded.catalogue import Entry, amount
from actors.embedded.download import Download
from actors.skills import model
from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi


def is_intact(entry: Entry) -> bool:
    try:
        for each in entry.files:
            with open(os.path.join(entry.path, os.path.basename(each.name)), "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != each.sha256:
                    return False
    except OSError:
        return False
    return True


async def install(entry: Entry) -> None:
    if entry.ready and not is_intact(entry):
        print(f"The copy in {entry.path} is damaged, and will be replaced.", file=sys.stderr)
        os.unlink(entry.path) if os.path.islink(entry.path) else shutil.rmtree(entry.path)
    if not entry.ready:
        left = f", of which {amount(entry.size - had)} is left" if (had := entry.fetched()) else ""
        print(f"Downloading {entry.title}: {amount(entry.size)}{left}, from {entry.repository}", file=sys.stderr)
        await _watch(Download(entry, dict(os.environ)))
    print(f"{entry.name} is installed in {entry.path}")


async def _watch(download: Download) -> None:
    terminal = sys.stderr.isatty()
    erase, end = ("\r\x1b[K", "") if terminal else ("", "\n")
    task = asyncio.create_task(download.run())
    try:
        while not (await asyncio.wait([task], timeout=0.2 if terminal else 2))[0]:
            print(erase + download.progress(), end=end, file=sys.stderr, flush=True)
        await task
    finally:
        print(erase, end="", file=sys.stderr)


def main() -> int:
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))  # What has arrived is on disk, for the next try.
    try:
        asyncio.run(install(model.entry()))
    except (OllieError, OSError) as error:
        print(f"ollie: {strip_ansi(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
