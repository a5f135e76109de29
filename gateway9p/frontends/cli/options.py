"""The options that `ollie run` and the chat share."""

from argparse import ArgumentParser, Namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def conversation_options(parser: ArgumentParser) -> "Callable[..., object]":
    """Returns the way to add another that excludes --session."""
    add = parser.add_argument
    add("--agent", metavar="PROFILE", help="the kind of agent; `ollie-9p read agents` lists them")
    add("--backend", metavar="NAME", help="a section of backends.conf, or a known provider")
    add("--model", metavar="NAME", help="a model of that backend")
    add("--yolo", action="store_true", help="run tools with no sandbox, for this run alone")
    add("--remote", metavar="HOST[:DIR]", default="", help="run the tools there, over SSH; DIR defaults to this path")
    add("--image", metavar="FILE", action="append", default=[], help="show the model a picture too")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--session", metavar="NAME", help="create this session, or continue it")
    where("-c", "--continue", dest="latest", action="store_true", help="continue the newest conversation here")
    return where


def settle(parser: ArgumentParser, chosen: Namespace) -> None:
    """Check what was given, read the images, and gather the agent's `settings`."""
    if chosen.session is not None and not chosen.session.partition("/")[0]:
        parser.error("--session needs a name; is a variable unset?")
    chosen.settings = {key: value for key in ("agent", "backend", "model") if (value := getattr(chosen, key))}
    if chosen.image:
        from gateway9p.client.images import picture
        from protocol.images import MAX_IMAGES

        if len(chosen.image) > MAX_IMAGES:
            parser.error(f"a prompt takes up to {MAX_IMAGES} images; name the other files in it")
        chosen.image = list(map(picture, chosen.image))
