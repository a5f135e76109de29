"""Unified diffs, by which the model and the user check a change. They are short, and say what they leave out.

The comparison takes linear time. `difflib` is quadratic on just the files that are large.
"""

from collections.abc import Iterator

from protocol.text import pluralize
from toolhost.tools.common.display import excerpt, fit_rows, printable, quote_path

_CONTEXT_LINES = 2
_MAX_LINE_WIDTH = 200
_MAX_RUN_LINES = 30  # Of one removal or addition.
_MAX_NEW_FILE_LINES = 10  # The model has just written the file, and gains nothing from reading it back.
_BUDGET = 6000  # Bytes.
_FIRST_STRIDE = 1 << 14


class Difference:
    """A run of lines that differ: `old[old_start:old_end]` became `new[new_start:new_end]`."""

    # Not a NamedTuple, because the preloaded tools do not import `typing`.
    __slots__ = ("new_end", "new_start", "old_end", "old_start")

    def __init__(self, old_start: int, old_end: int, new_start: int, new_end: int) -> None:
        self.old_start = old_start
        self.old_end = old_end
        self.new_start = new_start
        self.new_end = new_end


def format_unified(path: str, before: str, after: str) -> str:
    """Return the diff between two versions of a file, both with LF endings."""
    if before == after:
        return f"Changed only line endings or the encoding of {quote_path(path)}."

    lines_above, old, new = _changed_region(before, after)
    rows = [f"--- {quote_path(path)}", f"+++ {quote_path(path)}"]
    # A difference takes at least two bytes to show, so a hunk with more than this could not fit.
    for hunk in find_hunks(old, new, _CONTEXT_LINES, max_differences=_BUDGET // 2):
        rows += _format_hunk(hunk, old, new, lines_above)
        fitted = fit_rows(rows, _BUDGET)
        if len(fitted) < len(rows):
            return "\n".join([*fitted, "[The whole change is made, but the rest of the diff is not shown.]"])
    return "\n".join(rows)


def format_new_file(path: str, text: str) -> str:
    """Return the diff that creates a file, cut to its first few lines."""
    lines = _split_lines(text)
    header = f"@@ -0,0 +{_format_range(0, len(lines))} @@"
    rows = _format_run("+", lines, limit=_MAX_NEW_FILE_LINES)
    return "\n".join(["--- /dev/null", f"+++ {quote_path(path)}", header, *rows])


def find_differences(old: list[str], new: list[str]) -> Iterator[Difference]:
    """Yield the runs of lines that differ. They always turn `old` into `new`, but are not always the shortest way."""
    old_start = 0
    new_start = 0
    while True:
        while old_start < len(old) and new_start < len(new) and old[old_start] == new[new_start]:
            old_start += 1
            new_start += 1
        if old_start == len(old) and new_start == len(new):
            return

        old_end, new_end = _next_common_line(old, new, old_start, new_start)
        while old_end > old_start and new_end > new_start and old[old_end - 1] == new[new_end - 1]:
            old_end -= 1
            new_end -= 1
        yield Difference(old_start=old_start, old_end=old_end, new_start=new_start, new_end=new_end)
        old_start = old_end
        new_start = new_end


def find_hunks(
    old: list[str], new: list[str], context: int, max_differences: int | None = None
) -> Iterator[list[Difference]]:
    """Yield hunks: groups of differences whose context lines touch. One with `max_differences` is the last."""
    hunk: list[Difference] = []
    for difference in find_differences(old, new):
        if hunk and difference.old_start - hunk[-1].old_end > 2 * context:
            yield hunk
            hunk = []
        hunk.append(difference)
        if len(hunk) == max_differences:
            break
    yield hunk


def split_hunk(
    hunk: list[Difference], old: list[str], new: list[str], context: int, lines_above: int = 0
) -> tuple[str, list[tuple[str, list[str]]]]:
    """Return a hunk's `@@` header, and its runs of lines, each with its sign.

    The first run is context. After it come three for each difference: removed lines, added lines and context.
    `lines_above` is the number of lines that the file has before `old` and `new` start.
    """
    first = hunk[0]
    last = hunk[-1]
    leading = min(context, first.old_start)
    trailing = min(context, len(old) - last.old_end)
    old_top = first.old_start - leading
    new_top = first.new_start - leading
    old_bottom = last.old_end + trailing
    new_bottom = last.new_end + trailing
    old_range = _format_range(lines_above + old_top, old_bottom - old_top)
    new_range = _format_range(lines_above + new_top, new_bottom - new_top)

    runs = []
    position = old_top
    for difference in hunk:
        runs.append((" ", old[position : difference.old_start]))
        runs.append(("-", old[difference.old_start : difference.old_end]))
        runs.append(("+", new[difference.new_start : difference.new_end]))
        position = difference.old_end
    runs.append((" ", old[position:old_bottom]))
    return f"@@ -{old_range} +{new_range} @@", runs


def common_prefix_length(old: str, new: str) -> int:
    """Return the length of the common prefix. It compares slices, so that the work is done in C."""
    limit = min(len(old), len(new))
    length = 0
    stride = _FIRST_STRIDE
    while stride:
        if length + stride <= limit and old[length : length + stride] == new[length : length + stride]:
            length += stride
        else:
            stride //= 2
    return length


def _common_suffix_length(old: str, new: str, limit: int) -> int:
    length = 0
    stride = _FIRST_STRIDE
    while stride:
        old_end = len(old) - length
        new_end = len(new) - length
        if length + stride <= limit and old[old_end - stride : old_end] == new[new_end - stride : new_end]:
            length += stride
        else:
            stride //= 2
    return length


def _next_common_line(old: list[str], new: list[str], old_start: int, new_start: int) -> tuple[int, int]:
    """Return the indexes of the nearest line that both sides have. Blank lines match by chance, so do not count."""
    seen_in_old: dict[str, int] = {}
    seen_in_new: dict[str, int] = {}
    for step in range(max(len(old) - old_start, len(new) - new_start)):
        old_index = old_start + step
        if old_index < len(old) and old[old_index].strip():
            line = old[old_index]
            if line in seen_in_new:
                return old_index, seen_in_new[line]
            seen_in_old.setdefault(line, old_index)

        new_index = new_start + step
        if new_index < len(new) and new[new_index].strip():
            line = new[new_index]
            if line in seen_in_old:
                return seen_in_old[line], new_index
            seen_in_new.setdefault(line, new_index)
    return len(old), len(new)


def _changed_region(before: str, after: str) -> tuple[int, list[str], list[str]]:
    """Cut both texts down to the lines from the first difference to the last, with their context.

    Return the number of lines above that region, its old lines and its new lines.
    """
    start = common_prefix_length(before, after)
    end = len(before) - _common_suffix_length(before, after, limit=min(len(before), len(after)) - start)
    for _ in range(_CONTEXT_LINES + 1):
        start = max(before.rfind("\n", 0, start), 0)
        end = before.find("\n", end) + 1 or len(before)
    if start:
        start += 1  # Past the newline.
    # A difference can be placed lower than the common suffix suggests, and its context with it.
    for _ in range(_CONTEXT_LINES):
        end = before.find("\n", end) + 1 or len(before)

    new_end = end + len(after) - len(before)
    return before.count("\n", 0, start), _split_lines(before[start:end]), _split_lines(after[start:new_end])


def _split_lines(text: str) -> list[str]:
    """Split text into lines without their endings.

    A last line that has no ending gets one instead, as a marker. It then differs from the same line with an ending.
    """
    lines = text.split("\n")
    if last := lines.pop():
        lines.append(last + "\n")
    return lines


def _format_range(lines_above: int, count: int) -> str:
    """Return one side of a `@@` header. An empty range is numbered by the line before it."""
    first_line = lines_above + 1 if count else lines_above
    return f"{first_line},{count}"


def _format_hunk(hunk: list[Difference], old: list[str], new: list[str], lines_above: int) -> list[str]:
    header, runs = split_hunk(hunk, old, new, _CONTEXT_LINES, lines_above)
    leading, *rest = [lines for _, lines in runs]
    rows = [header, *_format_run(" ", leading)]
    for removed, added, context in zip(rest[0::3], rest[1::3], rest[2::3], strict=True):
        # Show long lines from where they start to differ.
        focus = common_prefix_length(removed[0], added[0]) if removed and added else 0
        rows += _format_run("-", removed, focus=focus)
        rows += _format_run("+", added, focus=focus)
        rows += _format_run(" ", context)
    return rows


def _format_run(sign: str, lines: list[str], limit: int = _MAX_RUN_LINES, focus: int = 0) -> list[str]:
    rows = [sign + printable(excerpt(line.removesuffix("\n"), _MAX_LINE_WIDTH, focus)) for line in lines[:limit]]
    if len(lines) > limit:
        verb = "added" if sign == "+" else "removed"
        rows.append(f"[{pluralize(len(lines) - limit, 'more line')} {verb}]")
    elif lines and lines[-1].endswith("\n"):
        rows.append("\\ No newline at end of file")
    return rows
