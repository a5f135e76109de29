"""How a question's options are shown to the owner, and which of them an answer means."""

from collections.abc import Sequence


def number_options(options: Sequence[str]) -> dict[str, str]:
    """Return the options by the numbers that choose them. If one is a number itself, none gets a number."""
    if any(option.isdecimal() for option in options):
        return {}
    return {str(number): option for number, option in enumerate(options, start=1)}


def format_options(options: Sequence[str]) -> list[str]:
    """Return a line for each option."""
    numbered = [f"{number}. {option}" for number, option in number_options(options).items()]
    return numbered or [f"- {option}" for option in options]


def format_question(text: str, options: Sequence[str]) -> str:
    """Return a question with its options below it."""
    return "\n".join([text, *format_options(options)])


def expand_answer(answer: str, options: Sequence[str]) -> str:
    """Return the option that an answer gives the number of, or else the answer as it is."""
    return number_options(options).get(answer.removesuffix("."), answer)


def describe_answers(options: Sequence[str]) -> str:
    """Return what the owner can type, as a phrase."""
    return "a number or your own answer" if number_options(options) else "your answer"
