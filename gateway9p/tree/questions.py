"""The `questions` files, of the service and of each session, through which the owner answers a model.

The catalog lists the questions from the journals, so a listing wakes no agent and misses none that sleeps.
"""

from gateway9p.tree.common import new_request_id
from gateway9p.tree.nodes import RequestContext
from protocol.errors import OllieError
from protocol.messages import CATALOG, agent_address
from protocol.messages.questions import AnswerQuestion, ListQuestions, PendingQuestion
from protocol.text import format_row, truncate_line


async def read_pending(context: RequestContext) -> str:
    """Return a row for each question that waits."""
    return "".join(map(_format_question, await context.bus.ask(CATALOG, ListQuestions(context.session))))


async def answer(context: RequestContext, text: str) -> str:
    """Take a question's id and then its answer, and return the answer as the model gets it."""
    words = text.split(maxsplit=1)
    if len(words) < 2:
        raise OllieError("invalid answer: write the question's id, and then an option's number or any text")
    question_id, answer = words

    for pending in await context.bus.ask(CATALOG, ListQuestions(context.session)):
        if pending.question.id == question_id:
            request = AnswerQuestion(id=new_request_id(), question=question_id, answer=answer)
            return await context.bus.ask(agent_address(pending.session, pending.agent), request) + "\n"
    raise OllieError(
        f"invalid id: no question {truncate_line(question_id, 40)!r} waits; it may have been answered. "
        "`o questions` lists those that wait"
    )


def _format_question(pending: PendingQuestion) -> str:
    question = pending.question
    return format_row(question.id, pending.session, pending.agent, question.text, "\n".join(question.options))
