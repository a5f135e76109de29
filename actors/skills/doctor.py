"""The part of `ollie doctor` that reports how skills are matched. It runs as a program, and prints rows."""

import os
from collections.abc import Iterator

from actors.embedded.catalogue import format_size
from actors.skills import model
from protocol.config import embedding
from protocol.errors import OllieError
from protocol.text import format_row, replace_surrogates


def check_matching() -> Iterator[tuple[str, str]]:
    """Yield a status and a detail for each finding. Raise an error if the configured model cannot be loaded."""
    config = embedding.load()
    for folder in config.skill_dirs:
        if not os.path.isdir(folder):
            yield "warn", f"there is no folder {folder}; correct skill_dirs in {embedding.path()}"

    if not config.folder:
        yield "ok", "by keywords, as embedding.conf says"
    elif config.model == embedding.MODEL and not os.path.isdir(config.folder):
        size = format_size(model.catalogue_entry().size)
        yield "ok", f"by keywords; `ollie install-models` fetches {size} to match by meaning"
    else:
        from actors.skills.encoder import TextEncoder  # It is slow to import, and needed only with a model.

        TextEncoder(config.folder)
        yield "ok", f"by meaning, with {config.model}"


def main() -> None:
    """Print a row for each finding."""
    try:
        for status, detail in check_matching():
            _print_row(status, detail)
    except (OllieError, ImportError) as error:
        _print_row("fail", str(error))


def _print_row(status: str, detail: str) -> None:
    print(replace_surrogates(format_row(status, "skill matching", detail)), end="")


if __name__ == "__main__":
    main()
