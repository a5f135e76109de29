"""Says how skills are matched, for `ollie doctor`."""

import os
from collections.abc import Iterator

from actors.embedded.catalogue import amount
from actors.skills import model
from protocol.config import embedding
from protocol.errors import OllieError
from protocol.text import format_row, replace_surrogates


def findings() -> Iterator[tuple[str, str]]:
    settings = embedding.load()
    for folder in settings.skill_dirs:
        if not os.path.isdir(folder):
            yield "warn", f"there is no folder {folder}; correct skill_dirs in {embedding.path()}"
    if not settings.folder:
        yield "ok", "by keywords, as embedding.conf says"
    elif settings.model == embedding.MODEL and not os.path.isdir(settings.folder):
        size = amount(model.entry().size)
        yield "ok", f"by keywords; `ollie install-models` fetches {size} to match by meaning"
    else:
        from actors.skills.encoder import Encoder

        Encoder(settings.folder)
        yield "ok", f"by meaning, with {settings.model}"


def main() -> None:
    try:
        for verdict, detail in findings():
            print(replace_surrogates(format_row(verdict, "skill matching", detail)), end="")
    except (OllieError, ImportError) as error:
        print(replace_surrogates(format_row("fail", "skill matching", error)), end="")


if __name__ == "__main__":
    main()
