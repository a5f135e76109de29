"""The draft that the user types, and the menu under it. The chat's own questions borrow both."""

import asyncio
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from gateway9p.frontends.chat.history import PromptHistory
from gateway9p.frontends.chat.lines import BOLD_CYAN, DIM, Line, clip, plain_text, text_width
from protocol.text import pluralize, replace_surrogates, truncate_line

_MENU_ROWS = 8
_MAX_INLINE_PASTE_LINES = 8
_MAX_INLINE_PASTE_CHARACTERS = 1000
_MAX_INLINE_RESTORED_CHARACTERS = 10_000
_MAX_PASTED_ANSWER_CHARACTERS = 4096
_MAX_HISTORY_ENTRY_CHARACTERS = 32 << 10
_PASTE_PLACEHOLDER = re.compile(r"\[paste \d+: [\w ,]+\]")


class MenuItem(NamedTuple):
    """An entry of the menu. It shows `label`, or else `value`, with `note` beside it."""

    value: str
    note: str = ""
    label: str = ""


Suggest = Callable[[str], tuple[str, list[MenuItem]]]
"""Takes the text before the cursor, and returns its last word and the items that could replace that word."""


@dataclass
class PendingQuestion:
    """A question that the chat has put to the user. With no `choices`, any text answers it."""

    title: str
    choices: list[MenuItem] | None
    secret: bool
    answer: asyncio.Future[str | None]


def filter_items(items: Iterable[MenuItem], typed: str) -> list[MenuItem]:
    """Return the items that contain each typed word: an exact match first, then those that start with the text."""
    typed = typed.lower()
    words = typed.split()

    def name(item: MenuItem) -> str:
        return (item.label or item.value).lower()

    matches = [item for item in items if all(word in name(item) for word in words)]
    return sorted(matches, key=lambda item: (name(item) != typed, not name(item).startswith(typed)))


class DraftEditor:
    """The text being typed, with its history, its large pastes and its menu of completions or answers."""

    def __init__(self) -> None:
        self.suggest: Suggest = lambda before_cursor: ("", [])
        """The source of completions."""
        self.question: PendingQuestion | None = None
        self.menu: list[MenuItem] = []
        self.selected = 0
        """The index of the highlighted item of the menu."""
        self.word = ""
        """The text before the cursor that an item of the menu would replace."""
        self._history = PromptHistory()
        self._pastes: dict[str, str] = {}
        """The text of each large paste, by the placeholder that stands for it in the buffer."""

        self.buffer = Buffer(history=self._history, tempfile_suffix=".md", on_text_changed=lambda _: self.close_menu())
        self.buffer.on_text_insert += lambda _: self.open_menu()
        self.buffer.on_cursor_position_changed += lambda _: self.close_menu()

    @property
    def expanded_text(self) -> str:
        """The draft, with each paste in place of its placeholder."""
        return _PASTE_PLACEHOLDER.sub(lambda match: self._pastes.get(match[0], match[0]), self.buffer.text)

    def reset(self, text: str = "") -> None:
        """Replace the draft, and add nothing to the history."""
        self.buffer.reset(Document(text))
        self.buffer.on_text_changed.fire()

    def take(self, sent: bool = True) -> str:
        """Empty the draft and return it. This chat can recall it; later ones too, if it was sent and is not huge."""
        text = self.expanded_text
        if len(text) <= _MAX_HISTORY_ENTRY_CHARACTERS:
            self._history.add(text, save=sent)
        else:
            self._history.add(self.buffer.text, save=False)
        self.reset()
        return text

    def restore(self, text: str) -> None:
        """Put a prompt that was not sent back into the draft, below whatever has been typed since."""
        if self.buffer.text:
            self.buffer.cursor_position = len(self.buffer.text)
            self.buffer.insert_text("\n")
        if len(text) > _MAX_INLINE_RESTORED_CHARACTERS:
            self.paste(text)
        else:
            self.buffer.insert_text(text)
        self.close_menu()

    def paste(self, text: str) -> None:
        """Insert pasted text, or a placeholder if it is large."""
        text = replace_surrogates(text).replace("\r\n", "\n").replace("\r", "\n")
        line_count = text.rstrip("\n").count("\n") + 1
        if self.question:
            text = text.strip()[:_MAX_PASTED_ANSWER_CHARACTERS]
        elif line_count > _MAX_INLINE_PASTE_LINES or len(text) > _MAX_INLINE_PASTE_CHARACTERS:
            size = pluralize(line_count, "line") if line_count > 1 else pluralize(len(text), "character")
            placeholder = f"[paste {len(self._pastes) + 1}: {size}]"
            self._pastes[placeholder] = text
            text = placeholder
        self.buffer.insert_text(text)

    def delete_backward(self) -> None:
        """Delete the character before the cursor, and offer completions for what is left."""
        self.buffer.delete_before_cursor()
        self.open_menu()

    def open_in_external_editor(self) -> None:
        """Open the draft, with its pastes expanded, in `$VISUAL` or `$EDITOR`."""
        self.buffer.text = self.expanded_text
        self.buffer.open_in_editor()

    async def ask(self, title: str, choices: list[MenuItem] | None = None, secret: bool = False) -> str | None:
        """Set the draft aside and ask a question. Return the answer, or None if the user backs out."""
        draft = self.buffer.text
        answer = asyncio.get_running_loop().create_future()
        self.question = PendingQuestion(title=title, choices=choices, secret=secret, answer=answer)
        self.reset()
        try:
            return await self.question.answer
        finally:
            self.question = None
            self.reset(draft)

    def answer_question(self) -> None:
        """Answer the pending question with the typed text, or with the selected choice if it has choices."""
        question = self.question
        if not question or question.answer.done():
            return
        if question.choices is None:
            question.answer.set_result(self.buffer.text.strip())
        elif self.menu:
            question.answer.set_result(self.menu[self.selected].value)

    def cancel_question(self) -> None:
        """Back out of the pending question."""
        if self.question and not self.question.answer.done():
            self.question.answer.set_result(None)

    def open_menu(self) -> None:
        """Fill the menu for the present text, and select its first item."""
        self.selected = 0
        if self.question:
            self.menu = filter_items(self.question.choices or (), self.buffer.text)
        else:
            self.word, self.menu = self.suggest(self.buffer.document.text_before_cursor)

    def close_menu(self) -> None:
        """Hide the completions. A question's choices stay, filtered by the present text."""
        self.menu = []
        if self.question:
            self.open_menu()

    def move_selection(self, step: int) -> None:
        """Move through the menu, and wrap around at its ends."""
        self.selected = (self.selected + step) % len(self.menu)

    def accept_completion(self) -> None:
        """Replace the word before the cursor with the selected item, and add a space unless that is a folder."""
        value = self.menu[self.selected].value
        self.buffer.delete_before_cursor(len(self.word))
        self.buffer.insert_text(value if value.endswith("/") else value + " ")

    def render_menu(self, width: int, height: int) -> list[Line]:
        """Render the part of the menu around the selected item, for a terminal of this size."""
        if self.question:
            row_count = max(min(2 * _MENU_ROWS, height - 8), 1)
        else:
            row_count = max(min(_MENU_ROWS, height // 3), 1)
        first = max(min(self.selected - row_count // 2, len(self.menu) - row_count), 0)
        items = self.menu[first : first + row_count]

        has_notes = any(item.note for item in items)
        max_label_width = max(width * 2 // 3 if has_notes else width, 8)
        labels = [_clip_label(item, max_label_width) for item in items]
        label_width = max(map(text_width, labels), default=0)

        lines: list[Line] = []
        for index, (label, item) in enumerate(zip(labels, items, strict=True), first):
            name = (BOLD_CYAN, f"▸ {label}") if index == self.selected else ("", f"  {label}")
            padding = " " * (label_width - text_width(label) + 2)
            lines.append(clip([name, ("", padding), (DIM, truncate_line(item.note, 200))], width))
        if len(self.menu) > row_count:
            lines.append([(DIM, f"  {self.selected + 1} of {len(self.menu):,}")])
        return lines


def _clip_label(item: MenuItem, width: int) -> str:
    label = truncate_line(item.label or item.value, 300)
    return plain_text(clip([("", label)], width))
