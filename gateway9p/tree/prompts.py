"""The ways to give an agent a prompt: its files `prompt`, `turn`, `exec`, `fifo` and `queue`, and the verb `inject`."""

import re
from typing import Annotated, Literal, TypeVar

import msgspec

from gateway9p.tree import chat, check
from gateway9p.tree.common import ensure_newline, new_request_id, validate_prompt
from gateway9p.tree.nodes import Chunks, CtlFile, RequestContext
from protocol import images
from protocol.errors import NotFound, OllieError
from protocol.images import ImageData
from protocol.messages.agent import AwaitTurn, QueuePrompt, ReadChat, ReadQueue, WithdrawPrompt
from protocol.messages.runs import Run, RunOptions
from protocol.messages.session import Check, QueueCheckedPrompt, SetCallerEnvironment
from protocol.text import format_row
from protocol.wire import EnvelopeKind

_SLASH_COMMAND = re.compile(r"(?P<slashes>//?)(?P<verb>\w+)(?=\s|$)")
_PROMPT_ID = re.compile(r"[\w-]{0,64}")


class QueueOptions(msgspec.Struct, forbid_unknown_fields=True):
    """The options that `turn` and `exec` share."""

    id: str = ""
    """The prompt's id. A request that repeats an id queues nothing, and follows the same turn."""
    sender: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_-]{0,64}\Z")] = msgspec.field(default="", name="from")
    """The name of the program that sends it, if that is not the owner in person."""
    follows: str = ""


Options = TypeVar("Options", bound=QueueOptions)


class ExecOptions(QueueOptions):
    """The line of JSON with which a write to `exec` starts."""

    timeout: Annotated[float, msgspec.Meta(ge=0, le=1e7)] = 0
    """In seconds. With 0, `tool_seconds` applies."""


class TurnOptions(QueueOptions):
    """The line of JSON with which a write to `turn` starts."""

    env: dict[str, str] | None = None
    """The caller's environment, which takes the place of the service's for the session."""
    yolo: bool = False
    bypass: Literal["ask", "deny"] = "ask"
    stream: bool = True
    """Answer with the turn's blocks as JSON lines, and not only with its reply."""
    steer: bool = False
    """Join the running turn, if there is one."""
    images: list[bytes] = []
    """In JSON, each is a base64 string."""
    check: Check | None = None
    run: RunOptions | None = None


async def submit(ctl: CtlFile, context: RequestContext, text: str) -> str | Chunks:
    """Queue a prompt, and answer with its reply.

    `/VERB` runs a verb of `ctl` instead, and `//VERB` is the way to write the prompt `/VERB`.
    """
    command = _SLASH_COMMAND.match(text)
    if command and ctl.find_verb(command["verb"]):
        text = text.removeprefix("/")
        if command["slashes"] == "/":
            return await ctl.run(context, text)

    prompt = QueuePrompt(new_request_id(), validate_prompt(text))
    await context.ask(prompt)
    return _wait_for_reply(context, prompt.id)


async def submit_turn(context: RequestContext, request: str) -> Chunks:
    """Queue the prompt that follows a line of `TurnOptions`. It is never taken for a command."""
    first_line, _, text = request.partition("\n")
    options = _parse_options(first_line, TurnOptions)
    validate_prompt(text)
    if options.steer and options.images:
        raise OllieError("invalid request: images cannot join a running turn; send them with a prompt of their own")
    if options.steer and options.run:
        raise OllieError("invalid request: a prompt that steers joins another's run; leave out `run` or `steer`")
    if options.steer and options.check:
        raise OllieError("invalid request: a prompt that joins a running turn cannot have a check of its own")
    prompt = QueuePrompt(
        id=options.id or new_request_id(),
        text=text,
        yolo=options.yolo,
        steer=options.steer,
        unattended=options.bypass == "deny",
        images=_validate_images(options.images),
        sender=options.sender,
        follows=options.follows,
    )
    if options.run:
        prompt.run = Run.start(prompt.id, options.run)

    if options.env is not None:
        prompt.binding = await context.ask_session(SetCallerEnvironment(options.env))
    if options.check:
        await context.ask_session(QueueCheckedPrompt(context.agent, prompt, options.check))
    else:
        await context.ask(prompt)

    if options.check and (options.check.cmd or options.check.schema):
        answer = check.follow_job if options.stream else check.wait_for_answer
        return answer(context, prompt.id, options.check)
    if options.stream:
        return chat.follow_blocks(context, ReadChat(prompt=prompt.id))
    return _wait_for_reply(context, prompt.id)


async def submit_command(context: RequestContext, request: str) -> Chunks:
    """Queue the shell command that follows a line of `ExecOptions`, and answer as `turn` does."""
    first_line, _, command = request.partition("\n")
    options = _parse_options(first_line, ExecOptions)
    if not command.strip() or "\0" in command:
        raise OllieError("invalid command: write it after the line of options, with no NUL in it")
    prompt = QueuePrompt(
        id=options.id or new_request_id(),
        text=command,
        sender=options.sender,
        follows=options.follows,
        command_timeout=options.timeout,
    )
    await context.ask(prompt)
    return chat.follow_blocks(context, ReadChat(prompt=prompt.id))


async def inject(context: RequestContext, text: str) -> None:
    """Queue a prompt that joins the running turn."""
    await context.ask(QueuePrompt(new_request_id(), text, steer=True))


async def read_queue(context: RequestContext) -> str:
    """Return a row for each waiting prompt."""
    return "".join(format_row(*prompt) for prompt in await context.ask(ReadQueue()))


async def withdraw_oldest(context: RequestContext) -> str:
    """Remove the oldest waiting prompt and return its text, or return nothing if none waits."""
    return await context.ask(WithdrawPrompt(new_request_id()))


def _parse_options(line: str, options_class: type[Options]) -> Options:
    try:
        options = msgspec.json.decode(line, type=options_class)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OllieError(
            f"invalid request: write a line of JSON options, such as {{}}, then the prompt ({error})"
        ) from None
    if not _PROMPT_ID.fullmatch(options.id):
        raise OllieError("invalid id: use at most 64 letters, digits and dashes")
    return options


def _validate_images(contents: list[bytes]) -> list[ImageData]:
    """Return each image with its media type, or raise if a model could not take them."""
    if len(contents) > images.MAX_IMAGES:
        raise OllieError(f"too many images; a prompt takes {images.MAX_IMAGES}")
    for number, data in enumerate(contents, start=1):
        if reason := images.rejection_reason(data):
            raise OllieError(f"invalid image {number}: {reason}")
    return [(images.media_type(data) or "", data) for data in contents]


async def _wait_for_reply(context: RequestContext, prompt_id: str) -> Chunks:
    """Yield the reply to a prompt when its turn is done, or raise if the turn ends in any other way."""
    # A WATCH, so that a paused agent can sleep while the reader waits.
    outcome = await context.bus.ask(context.address, AwaitTurn(prompt_id), EnvelopeKind.WATCH)
    if outcome.status == "stopped" and await _had_turn(context, prompt_id):
        raise OllieError("the turn was stopped")
    if outcome.status != "done":
        raise OllieError(outcome.error)
    yield ensure_newline(outcome.reply).encode()


async def _had_turn(context: RequestContext, prompt_id: str) -> bool:
    """Return whether a stopped prompt had begun its turn. One that was taken back from the queue has no blocks."""
    try:
        page = await context.ask(ReadChat(prompt=prompt_id))
    except NotFound:  # The agent was removed as soon as it had stopped.
        return True
    return bool(page.blocks)
