"""`o questions` and `o answer`: listing and answering the questions that models put to the user."""

import contextlib

from gateway9p.client.ninep import NinePClient
from gateway9p.client.questions import QuestionRow, list_questions
from gateway9p.client.refs import AgentRef
from gateway9p.frontends.cli.o_approvals import list_agent_names, looks_like_id
from protocol.errors import ConfigError, NotFound, OllieError
from protocol.questions import format_question


def describe_pending(tree: NinePClient, scope: AgentRef) -> dict[str, str]:
    """Describe each waiting question, by id. The scope is the root, a session, or an agent with its sub-agents."""
    descriptions = {}
    for question in _list_in_scope(tree, scope):
        with contextlib.suppress(NotFound):  # Its agent has just been removed.
            descriptions[question.id] = _describe(tree, question)
    return descriptions


def answer(tree: NinePClient, scope: AgentRef, words: list[str]) -> None:
    """Answer a question, and print it. `words` are an id, optional if only one waits, and then the answer."""
    pending = {question.id: question for question in _list_in_scope(tree, scope)}
    # A lone word that only looks like an id, such as a commit's hash, is an answer.
    if words and (words[0] in pending or (looks_like_id(words[0]) and words[1:])):
        question_id, *words = words
        if question_id not in pending:
            raise OllieError(f"no question {question_id!r} waits; `o questions` lists those that do")
    elif len(pending) > 1:
        listing = "\n".join(describe_pending(tree, scope).values())
        raise OllieError(f"several questions wait; write `o answer ID ANSWER`\n{listing}")
    elif pending:
        (question_id,) = pending
    else:
        raise OllieError("no question waits")
    if not "".join(words).strip():
        raise ConfigError("the answer is missing; give an option's number, or any text")

    question = pending[question_id]
    description = _describe(tree, question)  # A sub-agent may be gone soon after its answer.
    is_paused = question.asker.read_value(tree, "state") == "paused"
    session_name = question.asker.session_ref.read_name(tree)
    print(f"{description}\nanswered: {question.answer(tree, ' '.join(words))}")
    if is_paused:
        print(f"The session is paused; `o {session_name} ctl resume` lets it go on.")


def _list_in_scope(tree: NinePClient, scope: AgentRef) -> list[QuestionRow]:
    questions = list_questions(tree, scope)
    if not (questions and scope.agent):
        return questions
    agent_ids = list_agent_names(tree, scope.session_ref, scope.agent)
    return [question for question in questions if question.asker.agent in agent_ids]


def _describe(tree: NinePClient, question: QuestionRow) -> str:
    lines = format_question(question.text, question.options).split("\n")
    return "\n    ".join([f"{question.id}  {question.asker.read_name(tree)}", *lines])
