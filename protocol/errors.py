"""Errors that users see as they are. The text of each names the cause and the remedy."""


class OllieError(Exception):
    """An expected failure of a request. It crosses the bus and 9P, and is shown without a traceback."""


class ConfigError(OllieError):
    """The cause lies in the user's configuration or environment."""


class MissingKeyError(ConfigError):
    """The variable that should hold a backend's key is not set."""


class NotFound(OllieError):
    """The session, agent or file does not exist, or no longer does."""


class ActorDied(OllieError):
    """An actor died while it held a request that must not be sent twice."""


class StopNotStored(OllieError):
    """A turn has been stopped, but its end cannot be written to the disk yet."""


def did_you_mean(word: str, known: list[str]) -> str:
    """Return the end of an error about an unknown word: the closest known word, if any, and then all of them."""
    import difflib  # Only an error needs it, and the commands import this module at start.

    listing = f"known: {', '.join(known) or 'none'}"
    closest = difflib.get_close_matches(word[:100].lower(), {name.lower() for name in known}, n=1)
    for name in known:
        if name.lower() in closest:
            return f"did you mean {name}? {listing}"
    return listing
