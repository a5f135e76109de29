"""The draft and the menu under it. The chat's own questions borrow both."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from gateway9p.frontends.chat.lines import BOLD, CYAN, DIM, Line, columns, fit
from protocol.system import disk, paths
from protocol.text import pluralize, replace_surrogates, truncate_line

# What was typed before, in any chat: a JSON string a line, which only the user can read.


KEPT_BYTES, LONGEST = 1 << 20, 32 << 10


class Typed(History):
    def __init__(self) -> None:
        super().__init__()
        self._path = paths.state("history")

    def _tail(self) -> list[bytes]:
        with open(self._path, "rb") as file:
            start = file.seek(max(os.fstat(file.fileno()).st_size - KEPT_BYTES, 0))
            return file.readlines()[bool(start) :]

    def load_history_strings(self) -> Iterator[str]:
        with contextlib.suppress(OSError):
            for line in reversed(self._tail()):
                with contextlib.suppress(ValueError, RecursionError):
                    if isinstance(text := json.loads(line), str):
                        yield text

    def remember(self, text: str, for_good: bool) -> None:
        if text.strip() and [text] != self._loaded_strings[:1]:
            self._loaded_strings.insert(0, text)
            if for_good:
                self.store_string(text)

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, disk.DiskError):  # A full disk must not cost the prompt.
            paths.make_private_dir(paths.state())
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "a") as file:
                file.write(json.dumps(string) + "\n")
            if os.path.getsize(self._path) > 2 * KEPT_BYTES:
                disk.write_atomic(self._path, b"".join(self._tail()))


MENU_ROWS = 8
PASTE_LINES, PASTE_CHARACTERS = 8, 1000
_PLACEHOLDER = re.compile(r"\[paste \d+: [\w ,]+\]")


class Choice(NamedTuple):
    value: str
    note: str = ""
    label: str = ""


@dataclass
class Question:
    title: str
    choices: list[Choice] | None
    secret: bool
    answer: asyncio.Future[str | None]


def matching(choices: Iterable[Choice], typed: str) -> list[Choice]:
    """Those that start so come first, then those that hold each word."""
    typed = typed.lower()
    named = [((each.label or each.value).lower(), each) for each in choices]
    found = [(name, each) for name, each in named if all(word in name for word in typed.split())]
    return [each for _, each in sorted(found, key=lambda pair: (pair[0] != typed, not pair[0].startswith(typed)))]


class Editor:
    def __init__(self, suggest: Callable[[str], tuple[str, list[Choice]]]) -> None:
        """`suggest` takes the text before the cursor, and gives its last word and what could replace that."""
        self._suggest = suggest
        self._history = Typed()
        self._pastes: dict[str, str] = {}
        self.question: Question | None = None
        self.menu: list[Choice] = []
        self.word, self.selected = "", 0
        self.buffer = Buffer(history=self._history, tempfile_suffix=".md", on_text_changed=lambda _: self.close_menu())
        self.buffer.on_text_insert += lambda _: self.open_menu()
        self.buffer.on_cursor_position_changed += lambda _: self.close_menu()

    def open_menu(self) -> None:
        self.selected = 0
        if self.question:
            self.menu = matching(self.question.choices or (), self.buffer.text)
        else:
            self.word, self.menu = self._suggest(self.buffer.document.text_before_cursor)

    def close_menu(self) -> None:
        self.menu = []
        if self.question:
            self.open_menu()

    def move(self, step: int) -> None:
        self.selected = (self.selected + step) % len(self.menu)

    def complete(self) -> None:
        value = self.menu[self.selected].value
        self.buffer.delete_before_cursor(len(self.word))
        self.buffer.insert_text(value if value.endswith("/") else value + " ")

    def paste(self, text: str) -> None:
        text = replace_surrogates(text).replace("\r\n", "\n").replace("\r", "\n")
        lines = text.rstrip("\n").count("\n") + 1
        if self.question:
            text = text.strip()[:4096]
        elif lines > PASTE_LINES or len(text) > PASTE_CHARACTERS:
            size = pluralize(lines, "line") if lines > 1 else pluralize(len(text), "character")
            self._pastes[placeholder := f"[paste {len(self._pastes) + 1}: {size}]"] = text
            text = placeholder
        self.buffer.insert_text(text)

    @property
    def text(self) -> str:
        return _PLACEHOLDER.sub(lambda match: self._pastes.get(match[0], match[0]), self.buffer.text)

    def take(self, sent: bool = True) -> str:
        """Empty the draft. This chat can recall it, and later ones too if it was sent and is not huge."""
        short = len(text := self.text) <= LONGEST
        self._history.remember(text if short else self.buffer.text, for_good=sent and short)
        self.reset()
        return text

    def reset(self, text: str = "") -> None:
        self.buffer.reset(Document(text))
        self.buffer.on_text_changed.fire()

    def give_back(self, text: str) -> None:
        if self.buffer.text:
            self.buffer.cursor_position = len(self.buffer.text)
            self.buffer.insert_text("\n")
        if len(text) > 10 * PASTE_CHARACTERS:
            self.paste(text)
        else:
            self.buffer.insert_text(text)
        self.close_menu()

    async def ask(self, title: str, choices: list[Choice] | None = None, secret: bool = False) -> str | None:
        """One of the choices, or else any text. None if the user backs out."""
        draft = self.buffer.text
        self.question = Question(title, choices, secret, asyncio.get_running_loop().create_future())
        self.reset()
        try:
            return await self.question.answer
        finally:
            self.question = None
            self.reset(draft)

    def answer(self, cancel: bool = False) -> None:
        question = self.question
        if not question or question.answer.done():
            return
        if cancel:
            question.answer.set_result(None)
        elif question.choices is None:
            question.answer.set_result(self.buffer.text.strip())
        elif self.menu:
            question.answer.set_result(self.menu[self.selected].value)

    def menu_lines(self, width: int, height: int) -> list[Line]:
        rows = max(min(2 * MENU_ROWS, height - 8) if self.question else min(MENU_ROWS, height // 3), 1)
        top = max(min(self.selected - rows // 2, len(self.menu) - rows), 0)
        shown = self.menu[top : top + rows]
        most = max(width * 2 // 3 if any(each.note for each in shown) else width, 8)
        names = [fit([("", truncate_line(each.label or each.value, 300))], most) for each in shown]
        labels = ["".join(text for _, text in name) for name in names]
        widest = max(map(columns, labels), default=0)
        lines: list[Line] = []
        for number, (label, each) in enumerate(zip(labels, shown, strict=True), top):
            mark, style = ("▸ ", f"{BOLD} {CYAN}") if number == self.selected else ("  ", "")
            padding = " " * (widest - columns(label) + 2)
            lines.append(fit([(style, mark + label), ("", padding), (DIM, truncate_line(each.note, 200))], width))
        if len(self.menu) > rows:
            lines.append([(DIM, f"  {self.selected + 1} of {len(self.menu):,}")])
        return lines
