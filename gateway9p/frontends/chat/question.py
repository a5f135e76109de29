"""Shows a model's question to the user, and knows whether the draft was begun as its answer."""

from collections.abc import Callable

from gateway9p.client.follow import BlockDict
from gateway9p.client.questions import QuestionRow
from gateway9p.frontends.chat.lines import BOLD, BOLD_CYAN, CYAN, DIM, Line, format_notice
from protocol.questions import describe_answers, format_options


class QuestionPrompt:
    """The question on the screen. A draft that was begun before it appeared is still a prompt."""

    def __init__(self, print_lines: Callable[[list[Line]], None]) -> None:
        self._print_lines = print_lines
        self._printed_id = ""
        """The question that has been printed to the scrollback, because it is too tall for the screen."""
        self._has_draft = False
        self.shown: QuestionRow | None = None
        self.draft_question_id = ""
        """The question that was on the screen when the draft was begun."""

    def render(self, questions: list[QuestionRow], width: int, height: int) -> list[Line]:
        """Render the question that is on the screen already, if it still waits, or else the first that does."""
        shown_id = self.shown.id if self.shown else ""
        waiting = {question.id: question for question in questions}
        self.shown = waiting.get(shown_id) or next(iter(questions), None)
        if not self.shown:
            return []

        lines = format_notice(self.shown.text, width, BOLD_CYAN, "? ")
        for option in format_options(self.shown.options):
            marker, _, text = option.partition(" ")
            lines += format_notice(text, width, "", f"  {marker} ")
        keys = format_notice(self._describe_keys(self.shown, others=len(questions) - 1), width, CYAN)

        if len(lines + keys) >= height:
            if self._printed_id != self.shown.id:
                self._printed_id = self.shown.id
                self._print_lines(lines)
            lines = format_notice("The question is printed above.", width, BOLD_CYAN, "? ")
        return [[], *lines, *keys]

    def note_draft(self, draft: str) -> None:
        """Follow a change to the draft."""
        if not (draft and self._has_draft):
            self.draft_question_id = self.shown.id if draft and self.shown else ""
        self._has_draft = bool(draft)

    def _describe_keys(self, question: QuestionRow, others: int) -> str:
        if self._has_draft and self.draft_question_id != question.id:
            return "Your draft is not for this question. Send it, or clear it with Ctrl-C, and then answer."
        more = f" {others} more after this." if others else ""
        return f"Type {describe_answers(question.options)}. Esc stops the turn.{more}"


def render_answer(question: BlockDict | None, answer: BlockDict, width: int) -> list[Line]:
    """Render a question that is over, with its answer. The question is missing if it is older than the history."""
    lines = []
    if question:
        asker = f"{question['from']}: " if "from" in question else ""
        lines = format_notice(asker + question["content"], width, CYAN, "? ")
    if answer.get("isError"):
        return lines + format_notice(answer["content"], width, DIM)
    return lines + format_notice(answer["content"], width, BOLD, "› ")
