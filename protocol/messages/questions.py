"""Requests about the questions that models put to the owner."""

import msgspec

from protocol.messages import Request


class Question(msgspec.Struct, frozen=True):
    """A question. Its text is safe on a terminal, and each option is one line."""

    id: str
    """That of its block."""
    text: str
    options: list[str]


class PendingQuestion(msgspec.Struct):
    """A question that waits for the owner, and whose it is."""

    session: str
    agent: str
    question: Question


class ListQuestions(Request[list[PendingQuestion]]):
    """To the catalog: list the questions that wait in one session, or with none named, in all."""

    session: str = ""


class AnswerQuestion(Request[str]):
    """To an agent: store the owner's answer, and return it with an option's text in place of its number."""

    id: str
    question: str
    answer: str
