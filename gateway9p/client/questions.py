"""Listing and answering the questions that models put to the user."""

from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef
from protocol.errors import NotFound
from protocol.text import parse_rows, replace_surrogates


class QuestionRow:
    """A row of `questions`. Its text is safe on a terminal."""

    def __init__(self, row: list[str]) -> None:
        self.id, session_id, agent_id, self.text, options = row[:5]
        self.asker = AgentRef(session_id, agent_id)
        self.options = options.split("\n") if options else []

    def answer(self, tree: NinePClient, answer: str) -> str:
        """Answer with an option's number or any text. Return the answer as the model gets it."""
        path = f"{self.asker.session_ref.path}questions"
        return tree.rdwr(path, f"{self.id} {replace_surrogates(answer)}").removesuffix("\n")


def list_questions(tree: NinePClient, scope: AgentRef) -> list[QuestionRow]:
    """List the questions that wait anywhere in a reference's session or, for the root, in any session."""
    try:
        return [QuestionRow(row) for row in parse_rows(tree.read(f"{scope.session_ref.path}questions"))]
    except NotFound:  # The session has been removed, or the service still runs a release without questions.
        return []
