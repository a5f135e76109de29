"""Decides what Enter, Esc, Ctrl-C and Ctrl-D mean, given the draft and what the agent is doing."""

import re
from collections.abc import Callable

from gateway9p.client import aio
from gateway9p.frontends.chat.approval import ApprovalPrompt
from gateway9p.frontends.chat.commands.table import CommandTable
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor
from gateway9p.frontends.chat.outbox import Outbox
from gateway9p.frontends.chat.question import QuestionPrompt
from gateway9p.frontends.chat.tasks import ActionQueue
from protocol.errors import OllieError

_COMMAND = re.compile(r"/\w+(\s|$)")
_SHELL_COMMAND = re.compile(r"![\w./~].*")
_SHELL_HINT = "Runs here, with no sandbox"
_LEAVE_HINT = "Ctrl-C again to leave"


class InputHandler:
    """Turns a finished draft into a prompt, a command, an approval or an answer, and handles stopping and leaving."""

    def __init__(
        self,
        *,
        editor: DraftEditor,
        approval: ApprovalPrompt,
        question: QuestionPrompt,
        current: CurrentAgent,
        actions: ActionQueue,
        outbox: Outbox,
        commands: CommandTable,
        on_change: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        self._editor = editor
        self._approval = approval
        self._question = question
        self._current = current
        self._actions = actions
        self._outbox = outbox
        self._commands = commands
        self._on_change = on_change
        self._on_exit = on_exit
        self._exit_queued = False
        self.hint = ""
        """A message that takes the place of the status line until the draft changes."""
        editor.buffer.on_text_changed += lambda _: self._on_draft_changed()

    def type_first_key(self, key: str) -> None:
        """Begin an empty draft with a typed key. Only such a draft can answer a bypass request."""
        if key.isprintable():
            self._approval.begin_draft(key)
            self._editor.buffer.insert_text(key)

    def press_enter(self) -> None:
        """Accept a completion, or start a new line after a backslash, or else submit the draft."""
        buffer = self._editor.buffer
        if self._should_complete():
            self._editor.accept_completion()
            if buffer.text.startswith("/") and self._commands.needs_no_argument(buffer.text):
                self.submit()
        elif buffer.document.char_before_cursor == "\\":
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            self.submit()

    def submit(self, steer: bool = False) -> None:
        """Act on the draft. With `steer`, a prompt goes into the running turn, and never answers anything."""
        draft = self._editor.buffer.text
        if _SHELL_COMMAND.fullmatch(draft):
            self.run_command("/shell " + self._editor.take()[1:])
            return
        if _COMMAND.match(draft):
            self.run_command(self._editor.take())
            return

        if self._question.draft_question_id and draft.strip() and not steer:
            self._answer_question()
            return

        answer = None if steer else self._approval.parse_answer(self._editor.expanded_text)
        if answer is not None:
            self._answer_bypass(answer)
        elif draft.strip():
            self._outbox.enqueue(self._take_text(), steer)

    def run_command(self, line: str) -> None:
        """Run a /command after the prompts and commands that were typed before it."""
        self._actions.add_cancellable(lambda: self._commands.run(line), name=line)

    def can_take_back(self) -> bool:
        """Return whether a prompt is waiting in the agent's queue."""
        return bool(self._current.agent.queue)

    def take_back(self) -> None:
        """Move the oldest queued prompt back into the draft."""
        self._actions.add(self._outbox.take_back)

    def stop(self) -> None:
        """Stop the turn. With no turn, stop waiting for a slow command."""
        agent = self._current.agent
        if not agent.working and self._actions.cancel_running():
            return
        if self._outbox.unsent and not agent.working:  # The turn that is meant has not started yet.
            self._actions.add(self._stop_turn)
        elif not agent.error:
            self._actions.start_now(self._stop_turn)

    def interrupt(self) -> None:
        """Clear the draft. With none, stop the turn. With no turn, leave on the second press."""
        agent = self._current.agent
        if self._editor.buffer.text:
            self._editor.take(sent=False)
        elif agent.working and not agent.error:
            self.stop()
        elif self.hint == _LEAVE_HINT:
            self._on_exit()
        else:
            self.hint = _LEAVE_HINT

    def quit(self) -> None:
        """Leave once the typed prompts are sent; or at once, if asked again or if they are held up by a question."""

        async def leave() -> None:
            self._on_exit()

        if self._outbox.unsent and not self._exit_queued and not self._editor.question:
            self._exit_queued = True
            self._actions.add(leave)
        else:
            self._on_exit()

    def _should_complete(self) -> bool:
        editor = self._editor
        if not editor.menu or editor.word == editor.menu[editor.selected].value:
            return False
        # An argument may be a name that is not on the list, so it is replaced only if the user moved the selection.
        return editor.selected > 0 or editor.word.startswith(("/", "@"))

    def _take_text(self) -> str:
        """Empty the draft and return it. `//name` is the text `/name`."""
        text = self._editor.take()
        return text[1:] if text.startswith("/") and _COMMAND.match(text, 1) else text

    def _answer_question(self) -> None:
        agent = self._current.agent
        question = next((each for each in agent.questions if each.id == self._question.draft_question_id), None)
        if not question:
            self._question.draft_question_id = ""
            self.hint = "That question no longer waits. Enter again sends this as a prompt"
            return
        text = self._take_text()

        async def send() -> None:
            try:
                await agent.answer(question, text)
            except OllieError:
                self._editor.restore(text)
                raise

        self._actions.start_now(send)

    def _answer_bypass(self, answer: str) -> None:
        self._editor.reset()
        if answer:
            self._actions.start_now(lambda: aio.call_once(lambda tree: tree.write("bypass/resolve", answer)))
        else:
            self.hint = "That was not typed for this request"

    async def _stop_turn(self) -> None:
        ref = self._current.agent.ref
        if ref.agent:
            await aio.call_once(lambda tree: ref.control(tree, "stop"))

    def _on_draft_changed(self) -> None:
        draft = self._editor.buffer.text
        if not draft:
            self._approval.begin_draft(first_key="")
        self._question.note_draft(draft)
        self.hint = _SHELL_HINT if _SHELL_COMMAND.fullmatch(draft[:1000]) else ""
        self._on_change()
