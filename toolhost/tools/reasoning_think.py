"""reasoning_think: the thought is in the conversation already, so nothing is left to do."""

from toolhost.tools.common.call import Arguments


def run(arguments: Arguments) -> str:
    arguments.text("thought")
    return "Noted."
