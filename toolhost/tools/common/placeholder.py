"""Refuses a change that replaces code with a comment such as `// ... rest of the file unchanged ...`.

Models write these to save tokens, as if something would fill them in. The same words can be an honest comment, so they
count only if they are new, and if they stand where code has gone.
"""

import re

from protocol.text import pluralize
from toolhost.tools.common.call import ToolError
from toolhost.tools.common.diff import find_differences
from toolhost.tools.common.display import printable, quote_path

_MAX_LINE_WIDTH = 200
_MAX_WORDS = 14
_MIN_LINES_FOR_BARE_ELLIPSIS = 20  # In Python, `...` is also the body of a stub.

# The patterns are compiled at their first use.
_ELLIPSIS = r"(?:\.{3,}|…+|\. \. \.|⋮|⋯)"
_COMMENT_LINE = r"""(?i)[#*;%!]|//|/\*|--|<!--|<#|<%[#-]|['"] |'{3}|"{3}|\(\*|::|\{[-#]|\{/\*|\{\{[!/]|@?rem |dnl """
_TRAILING_COMMENT = r"(?:\s#|\s//|/\*|\s--\s|<!--|\(\*|\{-)(.*)"
_PROSE_START = rf"""[\[(<]|["']?{_ELLIPSIS}(?![\w.]+,?$)|"(?://|_comment)|[A-Z][a-z]+ """  # But not `...rest,`.
_CODE_PUNCTUATION = r"[=;{}]|\w\("

_PART = (
    r"(?:file|code|class|function|method|module|implementation|content|component|script|config\w*|document|logic|body"
    r"|test|import|line|section|style|rule|route|handler|field|case|definition|setting|markup|template|helper)(?:e?s)?"
)
_OTHERS = r"(?:rest|remainder|remaining|existing|previous|original|other|everything|all else)"
_AS_BEFORE = (
    r"(?:unchanged|unmodified|untouched|omitted|elided|not shown|as before|as above|as it was|as is"
    r"|(?:remains?|stays?|is|are) (?:exactly )?the same)"
)
# These are searched for in a comment's words: in lower case, with single spaces and no punctuation.
_WORDINGS = (
    rf"\b{_OTHERS}\b.* {_AS_BEFORE}\b",
    rf"^(?:\w+ ){{0,4}}{_AS_BEFORE}(?: \w+)?$",
    rf"^(?:the |keep |keep the )?(?:rest|remainder) of (?:\w+ ){{0,3}}{_PART}(?: \w+){{0,2}}$",
    rf"^(?:\w+ ){{0,2}}{_OTHERS} (?:\w+ )?{_PART}(?: (?:goes |go )?here| continues?| follows?| remains?)?$",
    r"^(?:no (?:other |further )?changes?|same as (?:in )?(?:the )?(?:previous|original))(?: \w+){0,3}$",
    rf"\bfor brevity\b|^(?:snip|truncated|the rest|rest)$|^\d+ more {_PART}$",
    r"unverändert|inchang[ée]|sin cambios|sem altera|inalterad|invariat|ongewijzigd|bez zmian|без изменений",
    r"不变|不變|省略|其余代码|现有代码|原有代码|変更なし|既存のコード|생략|기존 코드",
)


def check(path: str, before: str, after: str) -> None:
    """Raise ToolError if a placeholder stands for lines that the change would lose. Both texts have LF endings."""
    old = [line for line in map(str.strip, before.split("\n")) if line]
    new = [line for line in map(str.strip, after.split("\n")) if line]
    known = set(old)
    if known.issubset(new) and len(new) >= len(old):
        return

    for difference in find_differences(old, new):
        added = new[difference.new_start : difference.new_end]
        removed = [line for line in old[difference.old_start : difference.old_end] if not _is_comment(line)]
        for line in added:
            if line not in known and _stands_for_code(line, len(removed), len(added), len(old) - len(new)):
                lost = max(len(removed), len(old) - len(new))
                raise ToolError(
                    f"cannot write the placeholder `{printable(line)}` to {quote_path(path)}: nothing fills it in, so "
                    f"about {pluralize(lost, 'line')} would be lost. Write them out, or edit only the part that "
                    "changes. If they are meant to go, leave that comment out"
                )


def _stands_for_code(line: str, removed: int, added: int, lost_in_all: int) -> bool:
    """Return whether a new line is a placeholder, given how many lines its run of changes removes and adds."""
    if len(line) > _MAX_LINE_WIDTH or (not removed and lost_in_all <= 0):
        return False
    if re.fullmatch(_ELLIPSIS, line):
        return removed - added >= _MIN_LINES_FOR_BARE_ELLIPSIS

    comment = _find_comment(line)
    has_wording = _has_wording(comment)
    if has_wording and re.search(_ELLIPSIS, comment):
        return True
    # Such a comment is a placeholder in any human language. `...rest` and a doctest's `... x` are no comments.
    starts_with_ellipsis = _is_comment(line) and re.match(rf"\W*?{_ELLIPSIS}", line) is not None
    is_only_ellipsis = re.fullmatch(rf"\W*?{_ELLIPSIS}\W*", comment) is not None and comment != line
    return (has_wording or starts_with_ellipsis or is_only_ellipsis) and removed >= added


def _is_comment(line: str) -> bool:
    return re.match(_COMMENT_LINE, line) is not None


def _find_comment(line: str) -> str:
    """Return the part of a line that is no code: a comment, or prose as in `[rest unchanged]`. It may be empty."""
    if _is_comment(line):
        return line
    if trailing := re.search(_TRAILING_COMMENT, line):
        return trailing[1]
    is_prose = re.match(_PROSE_START, line) and not re.search(_CODE_PUNCTUATION, line)
    return line if is_prose else ""


def _has_wording(comment: str) -> bool:
    words = re.findall(r"\w+", comment.lower())
    text = " ".join(words)
    return 0 < len(words) <= _MAX_WORDS and any(re.search(wording, text) for wording in _WORDINGS)
