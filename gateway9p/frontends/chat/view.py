"""Lays out the rows that are redrawn, and decides when to redraw them and when to ring the bell.

From top to bottom they are: a bypass request, a question or the work in progress; the draft; and the menu or the
status line.
"""

import asyncio
import contextlib
from collections.abc import Callable

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor, PasswordProcessor
from prompt_toolkit.widgets import SearchToolbar

from gateway9p.frontends.chat.approval import ApprovalPrompt
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor
from gateway9p.frontends.chat.lines import BOLD, BOLD_CYAN, DIM, Line, fold, format_notice
from gateway9p.frontends.chat.progress import SPINNER_FRAME_SECONDS, ProgressPanel
from gateway9p.frontends.chat.question import QuestionPrompt
from gateway9p.frontends.chat.screen import ChatScreen, to_fragments
from gateway9p.frontends.chat.status import StatusLine
from protocol.text import truncate_line

_LONG_WORK_SECONDS = 20
"""The bell rings at the end of work that took longer than this."""


class ChatView:
    """The live part of the screen, below the scrollback."""

    def __init__(
        self,
        *,
        screen: ChatScreen,
        editor: DraftEditor,
        approval: ApprovalPrompt,
        question: QuestionPrompt,
        current: CurrentAgent,
        progress: ProgressPanel,
        status: StatusLine,
    ) -> None:
        self._screen = screen
        self._editor = editor
        self._approval = approval
        self._question = question
        self._current = current
        self._progress = progress
        self._status = status

    def build_layout(self) -> Layout:
        """Build the prompt_toolkit layout, with the focus on the draft."""
        search = SearchToolbar(backward_search_prompt="  history: ", ignore_case=True)
        draft = self._build_draft_window(search)
        above = _text_window(self._render_above)
        below = ConditionalContainer(_text_window(self._render_below), ~is_searching)
        return Layout(HSplit([above, draft, search, below, Window()]), focused_element=draft)

    def refresh_menu(self) -> None:
        """Show completions that have just arrived, unless the user is already moving through the menu."""
        if not self._editor.selected:
            self._editor.open_menu()
        self._screen.invalidate()

    async def redraw_forever(self, changed: asyncio.Event) -> None:
        """Redraw whenever `changed` is set, and on a timer while something moves. An idle chat has no timer."""
        previous_request_id = ""
        while True:
            busy = self._progress.busy and not self._editor.question
            long_work_ended = False
            if busy:
                self._progress.start_timer()
            else:
                long_work_ended = self._progress.stop_timer() > _LONG_WORK_SECONDS

            agent = self._current.agent
            requests = agent.bypasses or agent.questions
            request_id = requests[0].id if requests else ""
            is_new_request = request_id not in ("", previous_request_id)
            previous_request_id = request_id
            if is_new_request or long_work_ended:
                self._screen.output.bell()

            # A request hides the spinner. The timer then runs only until the request can be answered.
            needs_timer = busy and not request_id
            if agent.bypasses:
                needs_timer = is_new_request or not self._approval.ready
            timeout = SPINNER_FRAME_SECONDS if needs_timer and not self._editor.question else None

            self._screen.invalidate()
            changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await changed.wait()

    @property
    def _max_draft_rows(self) -> int:
        agent = self._current.agent
        divisor = 6 if agent.bypasses or agent.questions else 3
        return max(self._screen.height // divisor, 1)

    def _build_draft_window(self, search: SearchToolbar) -> Window:
        editor = self._editor
        is_secret = Condition(lambda: bool(editor.question and editor.question.secret))
        is_empty = Condition(lambda: not editor.buffer.text) & ~is_searching
        placeholder = AfterInput(lambda: truncate_line(self._placeholder(), max(self._screen.width - 3, 2)), DIM)
        control = BufferControl(
            editor.buffer,
            input_processors=[
                ConditionalProcessor(PasswordProcessor(), is_secret),
                ConditionalProcessor(placeholder, is_empty),
            ],
            search_buffer_control=search.control,
            preview_search=True,
        )
        return Window(
            control,
            height=lambda: Dimension(min=1, max=self._max_draft_rows),
            get_line_prefix=_draft_prefix,
            wrap_lines=True,
            dont_extend_height=True,
        )

    def _placeholder(self) -> str:
        """Return the hint that an empty draft shows."""
        agent = self._current.agent
        if question := self._editor.question:
            return "Type to narrow, Enter to choose, Esc to go back" if question.choices else "Esc to go back"
        if agent.bypasses:
            return "y or n" if self._approval.ready else ""
        if self._question.shown:
            return "Your answer"
        if agent.working:
            take_back = ", Up takes one back" if agent.queue else ""
            return f"Enter queues a prompt, Ctrl-S steers this turn{take_back}"
        return "Ask for a plan; /go carries it out" if self._current.planning else "Ask for anything, or /help"

    def _render_above(self) -> list[Line]:
        agent = self._current.agent
        question = self._editor.question
        width = self._screen.width
        free_rows = self._screen.height - len(self._render_below()) - 2

        # These are called with no requests too, so that each knows when its request has left the screen.
        requests = [] if question or agent.error else agent.bypasses
        model_questions = [] if question or agent.error or requests else agent.questions
        request = self._approval.render(requests, width, free_rows - self._max_draft_rows)
        request += self._question.render(model_questions, width, free_rows - self._max_draft_rows)
        if request:
            return [*request, []]
        if question:
            return [[], *format_notice(question.title, width, BOLD)]

        draft_rows = min(self._editor.buffer.document.line_count + 1, self._max_draft_rows)
        free_rows = max(free_rows - draft_rows, 1)
        lines = self._progress.render(width)[-free_rows:]
        rows = [row for line in lines for row in fold(line, width)]
        return [*rows[-free_rows:], []]

    def _render_below(self) -> list[Line]:
        width = self._screen.width
        if self._editor.menu or self._editor.question:
            return self._editor.render_menu(width, self._screen.height) or [[]]
        return [[], self._status.render(width)]


def _text_window(render: Callable[[], list[Line]]) -> Window:
    """Return a window that is just tall enough for the rendered lines, without the last line break."""
    return Window(FormattedTextControl(lambda: to_fragments(render())[:-1]), dont_extend_height=True)


def _draft_prefix(line_number: int, wrap_count: int) -> StyleAndTextTuples:
    return [(BOLD_CYAN, "  " if line_number or wrap_count else "› ")]
