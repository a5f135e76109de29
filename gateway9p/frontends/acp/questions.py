"""A model's questions, put to the editor as the agent's messages. The editor's next prompt is the answer.

Every editor can do that. A permission request could not take free text, and an editor may grant those unasked.
"""

import threading
from collections.abc import Callable

from gateway9p.client.ninep import NinePClient
from gateway9p.client.questions import QuestionRow, list_questions
from gateway9p.client.refs import AgentRef
from gateway9p.frontends.acp import render
from protocol.questions import describe_answers, format_question


class EditorQuestions:
    """Shows a session's questions one at a time."""

    def __init__(self, agent: AgentRef, send_update: Callable[..., None]) -> None:
        self._agent = agent
        self._send_update = send_update
        self._lock = threading.Lock()
        self.shown: QuestionRow | None = None
        """The question that the editor's next prompt answers."""

    def reconcile(self, tree: NinePClient) -> None:
        """Forget the question that is shown if it waits no longer, and show the next that does."""
        with self._lock:
            pending = list_questions(tree, self._agent)
            if self.shown and any(question.id == self.shown.id for question in pending):
                return
            self.shown = next(iter(pending), None)
            if self.shown:
                question = render.fence(format_question(self.shown.text, self.shown.options))
                message = f"\n\n{question}\n\nReply with {describe_answers(self.shown.options)}.\n\n"
                self._send_update("agent_message_chunk", content=render.text_content(message))
