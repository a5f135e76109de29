"""Finds literal text that every match of a regular expression must contain.

Looking for bytes is many times faster than running a regular expression, so the Python search uses these literals to
skip lines. The analysis is conservative: syntax that it does not understand counts as matching anything.
"""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""
    (?P<group>        \( (?: \?: | \?P<\w+> | (?!\?) ) )
  | (?P<extension>    \(\? )                                  # A lookaround, flags, a condition or a reference.
  | (?P<close>        \) )
  | (?P<alternative>  \| )
  | (?P<one_or_more>  \+ [?+]? )
  | (?P<optional>     (?: [*?] | \{ \d* ,? \d* \} ) [?+]? )   # Any count in braces is taken to allow zero.
  | (?P<unknown>      [.^$\n]
                    | \[ \^?+ \]?+ (?: \\. | [^]\\] )* \]
                    | \\ (?: x.{2} | u.{4} | U.{8} | N\{.*?\} | \d+ | [A-Za-z\n] ) )
  | (?P<literal>      \\?. )
    """,
    re.VERBOSE | re.DOTALL,
)
# In a comment, and in verbose mode, characters do not mean what `_TOKEN` takes them to mean.
_COMMENT_OR_VERBOSE = re.compile(r"\(\?(?:#|[A-Za-z]*x)")


def required_literals(regex: re.Pattern[str]) -> list[str]:
    """Return strings of which every match contains at least one, or an empty list if none are known.

    If the regex ignores case, the strings are ASCII, and a match may contain them in any case.
    """
    if _COMMENT_OR_VERBOSE.search(regex.pattern):
        return []
    return _read_group(_TOKEN.finditer(regex.pattern), ascii_only=bool(regex.flags & re.IGNORECASE))


def _read_group(tokens: Iterator[re.Match[str]], ascii_only: bool) -> list[str]:
    """Consume tokens up to the end of a group, or of the pattern, and return its required literals."""
    branches: list[list[str | list[str]]] = [[]]
    for token in tokens:
        # An item is one literal character, or the required literals of something else (often none).
        items = branches[-1]
        match token.lastgroup:
            case "close":
                break
            case "alternative":
                branches.append([])
            case "group":
                items.append(_read_group(tokens, ascii_only))
            case "extension":
                _read_group(tokens, ascii_only)
                items.append([])
            case "optional":
                items[-1:] = [[]]
            case "literal" if token[0].isascii() or (token[0].isprintable() and not ascii_only):
                items.append(token[0][-1])
            case _:  # After `+` too: the last item is still required, but more of it may follow.
                items.append([])

    required = [_most_selective(items) for items in branches]
    if not all(required):
        return []
    return [literal for literals in required for literal in literals]


def _most_selective(items: list[str | list[str]]) -> list[str]:
    """Return the requirement of one branch that the fewest lines are likely to meet: few literals, and long ones."""
    candidates: list[list[str]] = []
    run = ""
    for item in [*items, []]:
        if isinstance(item, str):
            run += item
            continue
        if run:
            candidates.append([run])
        if item:
            candidates.append(item)
        run = ""
    return max(candidates, key=lambda literals: (min(map(len, literals)), -len(literals)), default=[])
