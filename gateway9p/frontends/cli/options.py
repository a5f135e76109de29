"""The command-line options, and the kinds of their values, that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from gateway9p.client.formatting import SECONDS_PER_UNIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import _MutuallyExclusiveGroup

_SETTING_OPTIONS = ("agent", "backend", "model")
"""The options that are also keys of an agent's `cfg`."""
_DURATION_PART = r"(\d{1,9}(?:\.\d+)?) ?([wdhms]) ?"


def add_conversation_options(parser: ArgumentParser) -> "_MutuallyExclusiveGroup":
    """Add the shared options. Return the group of those that choose the session, so that a command can add more."""
    add = parser.add_argument
    add("--agent", metavar="PROFILE", help="the kind of agent; `ollie-9p read agents` lists them")
    add("--backend", metavar="NAME", help="a section of backends.conf, or a known provider")
    add("--model", metavar="NAME", help="a model of that backend")
    add("--yolo", action="store_true", help="run tools with no sandbox, for this run alone")
    add("--remote", metavar="HOST[:DIR]", default="", help="run the tools there, over SSH; DIR defaults to this path")
    add("--worktree", action="store_true", help="work in a git worktree of its own, on the branch ollie/NAME")
    add("--image", metavar="FILE", action="append", default=[], help="show the model an image too")

    session_options = parser.add_mutually_exclusive_group()
    session_options.add_argument("--session", metavar="NAME", help="create this session, or continue it")
    session_options.add_argument(
        "-c", "--continue", dest="latest", action="store_true", help="continue the newest conversation here"
    )
    return session_options


def finish_options(parser: ArgumentParser, args: Namespace) -> None:
    """Validate the shared options, add `args.settings`, and replace the paths in `args.image` with the images."""
    if args.session is not None and not args.session.partition("/")[0]:
        parser.error("--session needs a name; is a variable unset?")
    if args.worktree and args.remote:
        parser.error("a worktree is made on this machine; leave out --worktree or --remote")
    args.settings = {key: getattr(args, key) for key in _SETTING_OPTIONS if getattr(args, key)}
    if args.image:
        from gateway9p.client.images import load_image
        from protocol.images import MAX_IMAGES

        if len(args.image) > MAX_IMAGES:
            parser.error(f"a prompt takes up to {MAX_IMAGES} images; name the other files in it")
        args.image = [load_image(path) for path in args.image]


def parse_duration(text: str) -> float:
    """Return the seconds in a length of time such as `30m` or `1h30m`."""
    cleaned = text.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", cleaned):
        raise ArgumentTypeError(f"{text[:40]!r} is not a length of time; write one such as 90s, 30m, 12h, 30d or 2w")
    return sum(float(number) * SECONDS_PER_UNIT[unit] for number, unit in re.findall(_DURATION_PART, cleaned))
