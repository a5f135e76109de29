"""Failures that are shown to people as they are. Their text names the cause and the cure."""


class OllieError(Exception):
    """A request cannot be met. It crosses the bus and 9P, and never shows a traceback."""


class ConfigError(OllieError):
    """The cause lies in the user's configuration or environment."""


class MissingKeyError(ConfigError):
    """The variable that should hold a backend's key is not set."""


class NotFound(OllieError):
    """The session, agent or file does not exist, or no longer does."""


class ActorDied(OllieError):
    """An actor died holding a request that must not be sent twice."""


def did_you_mean(word: str, known: list[str]) -> str:
    """The end of an error about an unknown word: the nearest known one, and all of them."""
    import difflib

    near = difflib.get_close_matches(word[:100].lower(), {name.lower() for name in known}, n=1)
    guess = next((f"did you mean {name}? " for name in known if near == [name.lower()]), "")
    return f"{guess}known: {', '.join(known) or 'none'}"
