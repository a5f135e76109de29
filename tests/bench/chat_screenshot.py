"""Makes the README's screenshot from a real run in tmux, with a scripted model.

Run `python tests/bench/chat_screenshot.py`.
"""

import contextlib
import html
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from prompt_toolkit.formatted_text import ANSI, to_formatted_text
from prompt_toolkit.formatted_text.utils import split_lines

from support.model import call, shell
from support.tmux import Pane
from support.world import World

COLUMNS = 88
ROWS = 30
CELL_WIDTH = 8.4
LINE_HEIGHT = 19
MARGIN = 16
COLOURS = {
    "red": "#f47067",
    "green": "#6bc46d",
    "yellow": "#daaa3f",
    "cyan": "#56d4dd",
    "magenta": "#dcbdfb",
    "brightblue": "#6cb6ff",
}
TEST = """\
import unittest
from stats import median

class Median(unittest.TestCase):
    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
"""
OLD = "    return ordered[mid]"
NEW = "    return (ordered[mid] + ordered[~mid]) / 2"
SOURCE = f"def median(values):\n    ordered = sorted(values)\n    mid = len(ordered) // 2\n{OLD}\n"
ANSWER = """\
The test passes. `median` took the **upper** of two middle values, and now takes their mean:

```python
assert median([4, 1, 3, 2]) == 2.5  # It was 3.
```

- An odd length gives the same value as before, since `mid` and `~mid` meet.
- An empty list still raises `IndexError`."""


def capture(world):
    world.project = world.put(world.home / "stats/stats.py", SOURCE).parent
    world.put(world.project / "test_stats.py", TEST)
    world.backend(model="scripted", context=128_000)
    tests = shell("python -B -m unittest")
    edit = call("file_edit", path="stats.py", old_string=OLD, new_string=NEW)
    steps = [tests, call("file_read", path="stats.py"), edit, tests, ANSWER]
    world.model.brain = lambda exchange: steps.pop(0)
    pane = Pane(world, "ollie", width=COLUMNS, height=ROWS)
    pane.shows("Ask for anything")
    pane.enter("fix the failing test")
    pane.shows("IndexError", "Ask for anything")
    pane.type("now add a test for the empty list")
    pane.shows("for the empty list")
    return pane.screen("-e").rstrip()


def to_svg(screen):
    lines = list(split_lines(to_formatted_text(ANSI(screen))))
    texts = []
    for row, line in enumerate(lines):
        for style in dict.fromkeys(style for style, _ in line):
            colour = next((value for name, value in COLOURS.items() if f"ansi{name}" in style), "#d1d7e0")
            attributes = f'fill="{colour}"'
            if "bold" in style:
                attributes += ' font-weight="bold"'
            if "dim" in style:
                attributes += ' opacity=".6"'
            # Each word is placed by itself, so the columns hold in any font.
            for word in re.finditer(r"\S+", "".join(text if own == style else " " * len(text) for own, text in line)):
                x = MARGIN + word.start() * CELL_WIDTH
                y = MARGIN + 14 + row * LINE_HEIGHT
                texts.append(f'<text x="{x:.1f}" y="{y}" {attributes}>{html.escape(word[0])}</text>')
    size = f'width="{COLUMNS * CELL_WIDTH + 2 * MARGIN:.0f}" height="{len(lines) * LINE_HEIGHT + 2 * MARGIN}"'
    font = 'font-family="DejaVu Sans Mono,Menlo,monospace" font-size="14"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}><rect {size} rx="8" fill="#1c2128"/>'
    return "\n".join([head, *texts, "</svg>\n"])


if __name__ == "__main__":
    with contextlib.closing(World()) as world:
        (Path(__file__).parents[2] / "docs/chat.svg").write_text(to_svg(capture(world)))
