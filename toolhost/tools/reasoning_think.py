"""The tool `reasoning_think`: gives the model a place to write down a thought."""

from toolhost.tools.common.call import Arguments


def run(arguments: Arguments) -> str:
    """Check that there is a thought. It is in the conversation already, so there is nothing else to do."""
    arguments.text("thought")
    return "Noted."
