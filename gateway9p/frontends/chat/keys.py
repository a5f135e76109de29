"""The chat's key bindings. All other keys are prompt_toolkit's, which are those of Emacs and readline."""

from collections.abc import Callable

from prompt_toolkit.filters import Condition, FilterOrBool, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.search import accept_search, stop_search

from gateway9p.frontends.chat.editor import DraftEditor
from gateway9p.frontends.chat.input_handler import InputHandler
from gateway9p.frontends.chat.keyboard import ESCAPE

KEY_HELP = (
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


def build_key_bindings(editor: DraftEditor, handler: InputHandler, suspend: Callable[[], None]) -> KeyBindings:
    """Bind the keys. Where two bindings of a key both apply, the later one wins."""
    bindings = KeyBindings()
    buffer = editor.buffer
    in_question = Condition(lambda: editor.question is not None)
    in_draft = ~in_question & ~is_searching
    in_menu = Condition(lambda: bool(editor.menu)) & ~is_searching
    is_empty = Condition(lambda: not buffer.text)

    def bind(sequence: str, action: Callable[[], object], when: FilterOrBool = in_draft) -> None:
        @bindings.add(*sequence.split(), filter=when)
        def _(event: KeyPressEvent) -> None:
            action()

    @bindings.add(Keys.BracketedPaste, filter=~is_searching)
    def _(event: KeyPressEvent) -> None:
        editor.paste(event.data)

    @bindings.add(Keys.Any, filter=in_draft & is_empty)
    def _(event: KeyPressEvent) -> None:
        handler.type_first_key(event.data)

    bind("enter", handler.press_enter)
    bind("c-s", lambda: handler.submit(steer=True))
    bind("c-j", lambda: buffer.insert_text("\n"))
    bind("escape enter", lambda: buffer.insert_text("\n"))
    bind("backspace", editor.delete_backward)
    bind("tab", editor.open_menu)
    bind("s-tab", lambda: handler.run_command("/plan"))
    bind("c-o", lambda: handler.run_command("/output"))
    bind("c-g", editor.open_in_external_editor)
    bind("c-x c-e", editor.open_in_external_editor)
    bind("up", handler.take_back, when=in_draft & is_empty & Condition(handler.can_take_back))
    bind("c-c", handler.interrupt)
    bind("c-d", handler.quit, when=is_empty & ~is_searching)
    bind("c-z", suspend, when=True)
    bind(ESCAPE.value, handler.stop)

    for key in ("up", "down", "c-p", "c-n", "c-r", "c-s"):  # Earlier prompts are no answer to a question.
        bind(key, lambda: None, when=in_question)

    for key in ("up", "c-p", "s-tab"):
        bind(key, lambda: editor.move_selection(-1), when=in_menu)
    for key in ("down", "c-n"):
        bind(key, lambda: editor.move_selection(1), when=in_menu)
    bind("tab", editor.accept_completion, when=in_menu & ~in_question)
    bind(ESCAPE.value, editor.close_menu, when=in_menu)

    for key in ("enter", "c-j"):
        bind(key, editor.answer_question, when=in_question)
    for key in (ESCAPE.value, "c-c"):
        bind(key, editor.cancel_question, when=in_question)

    bind("enter", accept_search, when=is_searching)
    bind(ESCAPE.value, stop_search, when=is_searching)
    return bindings
