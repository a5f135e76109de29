"""`ollie install-models`, which downloads the embedding model.

It is a program of its own, because the commands may not import the actors' code.
"""

import asyncio
import hashlib
import os
import shutil
import signal
import sys

from actors.embedded.catalogue import CatalogueEntry, format_size
from actors.embedded.download import Download
from actors.skills import model
from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

_ERASE_LINE = "\r\x1b[K"


def main() -> int:
    """Install the model, and return the exit code."""
    # Ctrl-C needs no clean-up: what has arrived is on disk, for the next try.
    signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
    try:
        asyncio.run(install(model.catalogue_entry()))
    except (OllieError, OSError) as error:
        print(f"ollie: {strip_ansi(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


async def install(entry: CatalogueEntry) -> None:
    """Download a model, unless an intact copy is installed."""
    if entry.is_installed and not _is_intact(entry):
        print(f"The copy in {entry.path} is damaged, and will be replaced.", file=sys.stderr)
        if os.path.islink(entry.path):
            os.unlink(entry.path)
        else:
            shutil.rmtree(entry.path)

    if not entry.is_installed:
        downloaded = entry.downloaded_bytes()
        remaining = f", of which {format_size(entry.size - downloaded)} is left" if downloaded else ""
        print(
            f"Downloading {entry.title}: {format_size(entry.size)}{remaining}, from {entry.repository}", file=sys.stderr
        )
        await _run_with_progress(Download(entry, dict(os.environ)))
    print(f"{entry.name} is installed in {entry.path}")


def _is_intact(entry: CatalogueEntry) -> bool:
    try:
        for model_file in entry.files:
            with open(os.path.join(entry.path, os.path.basename(model_file.name)), "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != model_file.sha256:
                    return False
    except OSError:
        return False
    return True


async def _run_with_progress(download: Download) -> None:
    """Run a download. Show its progress in one line on a terminal, and elsewhere in a new line now and then."""
    is_terminal = sys.stderr.isatty()
    erase = _ERASE_LINE if is_terminal else ""
    task = asyncio.create_task(download.run())
    try:
        while True:
            done, _ = await asyncio.wait([task], timeout=0.2 if is_terminal else 2)
            if done:
                break
            print(erase + download.progress(), end="" if is_terminal else "\n", file=sys.stderr, flush=True)
        await task
    finally:
        print(erase, end="", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
