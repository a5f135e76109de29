"""What each key does. The rest are prompt_toolkit's, which are those of Emacs and readline."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, FilterOrBool, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.search import accept_search, stop_search

from gateway9p.frontends.chat.screen import ESCAPE

if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat

HELP = (
    ("Enter", "send; while the agent works, queue"),
    ("Ctrl-S", "steer: the model gets the draft in the middle of its turn"),
    ("Esc", "stop the turn"),
    ("Alt-Enter, Ctrl-J", "a new line; so is \\ before Enter"),
    ("Up, Ctrl-R", "earlier prompts; Up first takes back one that is queued"),
    ("Tab", "complete a /command, a model or an @file"),
    ("Shift-Tab", "plan, or stop planning"),
    ("Ctrl-G", "write the draft in $EDITOR"),
    ("Ctrl-O", "a call's whole output"),
    ("!COMMAND", "the same as /shell"),
    ("Ctrl-C", "clear the draft; else stop the turn; else, twice, leave"),
    ("Ctrl-D", "leave; work goes on"),
)


def bindings(chat: "Chat") -> KeyBindings:
    keys, editor, buffer = KeyBindings(), chat.editor, chat.editor.buffer
    asked = Condition(lambda: editor.question is not None)
    drafting = ~asked & ~is_searching
    menu = Condition(lambda: bool(editor.menu)) & ~is_searching
    empty = Condition(lambda: not buffer.text)

    def bind(sequence: str, action: Callable[[], object], when: FilterOrBool = drafting) -> None:
        """Of two that apply, the later wins."""

        @keys.add(*sequence.split(), filter=when)
        def _(event: KeyPressEvent) -> None:
            action()

    def enter() -> None:
        # An argument may be a name that is not on the list, so it is replaced only if the user chose.
        unfinished = editor.menu and editor.word != editor.menu[editor.selected].value
        if unfinished and (editor.selected or editor.word.startswith(("/", "@"))):
            editor.complete()
            if buffer.text.startswith("/") and chat.commands.is_whole(buffer.text):
                chat.submit()
        elif buffer.document.char_before_cursor == "\\":
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            chat.submit()

    def erase() -> None:
        buffer.delete_before_cursor()
        editor.open_menu()

    def edit() -> None:
        buffer.text = editor.text
        buffer.open_in_editor()

    @keys.add(Keys.BracketedPaste, filter=~is_searching)
    def _(event: KeyPressEvent) -> None:
        editor.paste(event.data)

    @keys.add(Keys.Any, filter=drafting & empty)
    def _(event: KeyPressEvent) -> None:
        if event.data.isprintable():
            chat.approval.first_key(event.data)
            buffer.insert_text(event.data)

    bind("enter", enter)
    bind("c-s", lambda: chat.submit(steer=True))
    bind("c-j", lambda: buffer.insert_text("\n"))
    bind("escape enter", lambda: buffer.insert_text("\n"))
    bind("backspace", erase)
    bind("tab", editor.open_menu)
    bind("s-tab", lambda: chat.outbox.command("/plan"))
    bind("c-o", lambda: chat.outbox.command("/output"))
    bind("c-g", edit)
    bind("c-x c-e", edit)
    bind(
        "up",
        lambda: chat.outbox.later(chat.outbox.take_back),
        drafting & empty & Condition(lambda: bool(chat.agent.queue)),
    )
    bind("c-c", chat.interrupt)
    bind("c-d", chat.quit, empty & ~is_searching)
    bind("c-z", lambda: chat.screen.suspend_to_background(), True)
    bind(ESCAPE.value, chat.outbox.stop)

    for key in ("up", "down", "c-p", "c-n", "c-r", "c-s"):  # The history has no place in a question.
        bind(key, lambda: None, asked)
    for key in ("up", "c-p", "s-tab"):
        bind(key, lambda: editor.move(-1), menu)
    for key in ("down", "c-n"):
        bind(key, lambda: editor.move(1), menu)
    bind("tab", editor.complete, menu & ~asked)
    bind(ESCAPE.value, editor.close_menu, menu)

    bind("enter", editor.answer, asked)
    bind("c-j", editor.answer, asked)
    for key in (ESCAPE.value, "c-c"):
        bind(key, lambda: editor.answer(cancel=True), asked)
    bind("enter", accept_search, is_searching)
    bind(ESCAPE.value, stop_search, is_searching)
    return keys
