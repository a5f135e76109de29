"""Finds the file whose name only looks like a given one.

A model cannot tell a composed `é` from a decomposed one, or the narrow no-break space in the name of a macOS screenshot
from a space, so it asks for the plain spelling.
"""

import json
import os

from toolhost.tools.common.display import quote_path

# Curly quotes, primes and the other dashes, which Unicode's normal forms keep apart from the ASCII ones.
_PUNCTUATION = {
    **dict.fromkeys([0x02BC, 0x2018, 0x2019, 0x201A, 0x201B, 0x2032], "'"),
    **dict.fromkeys([0x201C, 0x201D, 0x201E, 0x201F], '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
}
_VARIATION_SELECTORS = dict.fromkeys(range(0xFE00, 0xFE10))
_PLAIN_SPELLINGS = _PUNCTUATION | _VARIATION_SELECTORS


def plain_spelling(name: str) -> str:
    """Return a name without the differences that cannot be seen. Its case stays."""
    if not name.isascii():
        import unicodedata  # Imported here to keep it out of the launcher.

        name = unicodedata.normalize("NFKC", name).translate(_PLAIN_SPELLINGS)
        name = "".join(char for char in name if unicodedata.category(char) != "Cf")
    return " ".join(name.split())


def fold(name: str) -> str:
    """Return a form that is equal for names which look the same, or differ only in case."""
    return plain_spelling(name).casefold()


def respell(path: str, ignore_case: bool = True) -> str:
    """Return a path in which each name that does not exist is replaced by its look-alike, if it has just one."""
    if "\0" in path:
        return path
    names: list[str] = []
    for name in path.split("/"):
        folder = "".join(f"{parent}/" for parent in names)
        if name and not os.path.lexists(folder + name):
            found = _find_in_folder(folder or ".", name, ignore_case)
            if not found:
                return folder + path.split("/", len(names))[-1]
            name = found
        names.append(name)
    return "/".join(names)


def find(path: str) -> str | None:
    """Return the existing path that looks like one that does not exist, or None."""
    found = respell(path)
    return found if found != path and os.path.lexists(found) else None


def describe(path: str) -> str:
    """Return a path in the form that shows how it is spelt, and that the model can copy into a call."""
    if quote_path(path) != path and not path.isascii():
        return f"{quote_path(path)} in the shell"
    return json.dumps(path) if path.isascii() else f"{path}, in JSON {json.dumps(path)}"


def _find_in_folder(folder: str, name: str, ignore_case: bool) -> str | None:
    try:
        entries = os.listdir(folder)
    except OSError:
        return None
    folded = fold(name)
    similar = [entry for entry in entries if fold(entry) == folded]
    same_case = [entry for entry in similar if plain_spelling(entry) == plain_spelling(name)]
    candidates = same_case or (similar if ignore_case else [])
    return candidates[0] if len(candidates) == 1 else None
