"""A unified diff for the model and the user to check a change by: short, and honest about what it omits."""

from collections.abc import Iterator

from protocol.text import pluralize
from toolhost.tools.common.display import excerpt, fitting, printable, quoted

# Finds where two texts differ, in linear time. (difflib is quadratic on just the files that are large.)


Change = tuple[int, int, int, int]  # old[a:b] became new[c:d]


def shared_start(old: str, new: str) -> int:
    """The length of the common prefix, found in strides so that the comparing is done in C."""
    same, stride, end = 0, 1 << 14, min(len(old), len(new))
    while stride:
        if same + stride <= end and old[same : same + stride] == new[same : same + stride]:
            same += stride
        else:
            stride //= 2
    return same


def shared_end(old: str, new: str, most: int) -> int:
    same, stride = 0, 1 << 14
    while stride:
        ours, theirs = len(old) - same, len(new) - same
        if same + stride <= most and old[ours - stride : ours] == new[theirs - stride : theirs]:
            same += stride
        else:
            stride //= 2
    return same


def changes(old: list[str], new: list[str]) -> Iterator[Change]:
    """The runs of lines that differ: always a true account, though not always the shortest."""
    a = c = 0
    while True:
        while a < len(old) and c < len(new) and old[a] == new[c]:
            a, c = a + 1, c + 1
        if a == len(old) and c == len(new):
            return
        b, d = _rejoin(old, new, a, c)
        while b > a and d > c and old[b - 1] == new[d - 1]:
            b, d = b - 1, d - 1
        yield a, b, c, d
        a, c = b, d


def hunks(old: list[str], new: list[str], context: int, most: int | None = None) -> Iterator[list[Change]]:
    """Changes whose contexts touch. It ends at one with `most` of them."""
    hunk: list[Change] = []
    for change in changes(old, new):
        if hunk and change[0] - hunk[-1][1] > 2 * context:
            yield hunk
            hunk = []
        hunk.append(change)
        if len(hunk) == most:
            break
    yield hunk


def laid_out(
    hunk: list[Change], old: list[str], new: list[str], context: int, above: int = 0
) -> tuple[str, list[tuple[str, list[str]]]]:
    """A hunk's header, and its runs of lines with their signs: kept, then removed, added and kept in turn."""
    lead = min(context, hunk[0][0])
    top, new_top = hunk[0][0] - lead, hunk[0][2] - lead
    trail = min(context, len(old) - hunk[-1][1])
    bottom, new_bottom = hunk[-1][1] + trail, hunk[-1][3] + trail
    header = f"@@ -{span(above + top, bottom - top)} +{span(above + new_top, new_bottom - new_top)} @@"
    runs = []
    for a, b, c, d in hunk:
        runs += [(" ", old[top:a]), ("-", old[a:b]), ("+", new[c:d])]
        top = b
    return header, [*runs, (" ", old[top:bottom])]


def span(above: int, count: int) -> str:
    return f"{above + (count > 0)},{count}"


def _rejoin(old: list[str], new: list[str], a: int, c: int) -> tuple[int, int]:
    """The nearest line that both sides have. A blank one would be a coincidence."""
    in_old: dict[str, int] = {}
    in_new: dict[str, int] = {}
    for step in range(max(len(old) - a, len(new) - c)):
        if a + step < len(old) and (line := old[a + step]).strip():
            if line in in_new:
                return a + step, in_new[line]
            in_old.setdefault(line, a + step)
        if c + step < len(new) and (line := new[c + step]).strip():
            if line in in_old:
                return in_old[line], c + step
            in_new.setdefault(line, c + step)
    return len(old), len(new)


_CONTEXT = 2
_WIDTH = 200
_RUN = 30  # lines shown of one removal or addition
_NEW_FILE = 10  # the model has just written it, and gains nothing from reading it back
_BUDGET = 6000


def created(path: str, text: str) -> str:
    lines = _split(text)
    header = f"@@ -0,0 +{span(0, len(lines))} @@"
    return "\n".join(["--- /dev/null", f"+++ {quoted(path)}", header, *_rows("+", lines, _NEW_FILE)])


def unified(path: str, before: str, after: str) -> str:
    """Both texts have LF endings."""
    if before == after:
        return f"Changed only line endings or the encoding of {quoted(path)}."
    above, old, new = _differing(before, after)
    rows = [f"--- {quoted(path)}", f"+++ {quoted(path)}"]
    for hunk in hunks(old, new, _CONTEXT, _BUDGET // 2):
        rows += _hunk_rows(hunk, old, new, above)
        if len(shown := fitting(rows, _BUDGET)) < len(rows):
            return "\n".join([*shown, "[The whole change is made, but the rest of the diff is not shown.]"])
    return "\n".join(rows)


def _differing(before: str, after: str) -> tuple[int, list[str], list[str]]:
    """The lines from the first difference to the last, with context, and how many lie above them."""
    start = shared_start(before, after)
    end = len(before) - shared_end(before, after, min(len(before), len(after)) - start)
    for _ in range(_CONTEXT + 1):
        start = max(before.rfind("\n", 0, start), 0)
        end = before.find("\n", end) + 1 or len(before)
    start += start > 0
    # A change can be placed lower than the common suffix suggests, and its context with it.
    for _ in range(_CONTEXT):
        end = before.find("\n", end) + 1 or len(before)
    new_end = end + len(after) - len(before)
    return before.count("\n", 0, start), _split(before[start:end]), _split(after[start:new_end])


def _split(text: str) -> list[str]:
    """Lines without their endings. An unfinished last line gets one instead, to differ from its twin."""
    lines = text.split("\n")
    if last := lines.pop():
        lines.append(last + "\n")
    return lines


def _hunk_rows(hunk: list[Change], old: list[str], new: list[str], above: int) -> list[str]:
    header, runs = laid_out(hunk, old, new, _CONTEXT, above)
    rows = [header, *_rows(*runs[0])]
    for (_, removed), (_, added), kept in zip(runs[1::3], runs[2::3], runs[3::3], strict=True):
        focus = shared_start(removed[0], added[0]) if removed and added else 0
        rows += _rows("-", removed, focus=focus) + _rows("+", added, focus=focus) + _rows(*kept)
    return rows


def _rows(sign: str, lines: list[str], most: int = _RUN, focus: int = 0) -> list[str]:
    rows = [sign + printable(excerpt(line.removesuffix("\n"), _WIDTH, focus)) for line in lines[:most]]
    if len(lines) > most:
        rows.append(f"[{pluralize(len(lines) - most, 'more line')} {'added' if sign == '+' else 'removed'}]")
    elif lines and lines[-1].endswith("\n"):
        rows.append("\\ No newline at end of file")
    return rows
