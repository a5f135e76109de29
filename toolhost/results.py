"""Interprets what a tool printed and how it ended: unwraps a content envelope, and writes notes for the model."""

import base64
import re
import signal
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from protocol import images
from protocol.config.tool_limits import ToolLimits
from protocol.images import ImageData
from protocol.text import decode_utf8, truncate_line
from toolhost.limits.watchdog import MEMORY, PROCESSES, TMP
from toolhost.output import OutputBuffer

_DENIAL_MESSAGES = r"Permission denied|Read-only file system|Operation not permitted|Device or resource busy"
_DISGUISED_DENIALS = (
    r"^fatal: validation failed, cannot \w+ working tree: .* error code 3$"  # git could not open the tree's `.git`.
    r"|^sudo: The \"no new privileges\" flag is set"
)
"""The messages of programs that do not pass on the kernel's own words."""
_DENIAL_AFTER_FAILURE = re.compile(
    rf"{_DENIAL_MESSAGES}|{_DISGUISED_DENIALS}|\bE(?:ACCES|ROFS|PERM)\b|out of pty devices"
    r"|unable to open database file|attempt to write a readonly database",
    re.IGNORECASE | re.MULTILINE,
)
_DENIAL_AFTER_SUCCESS = re.compile(rf": (?:{_DENIAL_MESSAGES})$|{_DISGUISED_DENIALS}", re.MULTILINE)
"""This is stricter, because output that merely mentions the words, as source code does, is no denial."""
_NETWORK_ERROR = re.compile(
    r"resolve host|name resolution|Couldn't connect|EAI_AGAIN|ENOTFOUND|dns error", re.IGNORECASE
)
_FILE_TREE_ERROR = re.compile(r"^ollie-9p: .*", re.MULTILINE)
_REFUSED_FORK = re.compile(
    r"(?:fork|spawn|pthread_create).{0,200}?(?:[Rr]esource temporarily unavailable|EAGAIN)"
    r"|Cannot fork|can't start new thread|unable to create native thread|failed to create new OS thread",
    re.DOTALL,
)
_LIMIT_WORDING = {
    MEMORY: ("of memory", "Use less at once, as with fewer parallel jobs or smaller batches"),
    PROCESSES: ("processes and threads", "Start fewer at once"),
    TMP: ("of files in $TMPDIR", "Delete what it left there, and write less"),
}
"""For each limit, the words that follow its value, and what the model can do about it."""


class ToolContent(NamedTuple):
    """What a tool gave the model."""

    output: OutputBuffer
    is_error: bool = False
    """Whether the tool's envelope says that it failed."""
    images: Sequence[ImageData] = ()


class _ParsedContentEnvelope(msgspec.Struct, rename="camel"):
    """The JSON form in which a tool can return images, or flag an error: `{"content": [blocks], "isError": bool}`."""

    content: list[dict[str, Any]]
    is_error: bool = False


def unwrap_envelope(output: OutputBuffer, tmp: str) -> ToolContent:
    """Return the text, the error flag and the images of an envelope. Any other output is returned as it is."""
    envelope = _parse_envelope(output)
    if not envelope:
        return ToolContent(output)

    texts = []
    found_images: list[ImageData] = []
    for block in envelope.content:
        if isinstance(block.get("text"), str):
            texts.append(block["text"])
        elif block["type"] == "image" and len(found_images) < images.MAX_IMAGES:
            data = _decode_base64(block.get("data"))
            if reason := images.rejection_reason(data):
                texts.append(f"[a picture is not shown: {reason}]")
            else:
                found_images.append((images.media_type(data) or "", data))
        else:
            texts.append(f"[{block['type']} content is not shown]")

    text = "\n".join(texts)
    if found_images and not text:
        text = "[a picture]"
    unwrapped = OutputBuffer(tmp)
    unwrapped.append(text.encode())
    return ToolContent(unwrapped, envelope.is_error, found_images)


def exit_code(status: int) -> int:
    """Return a status, which is an exit code or minus a signal, as a shell reports it: 128 + N for signal N."""
    return status if status >= 0 else 128 - status


def describe_exit(status: int) -> str:
    """Return the note for a status other than 0, which is an exit code or minus a signal."""
    if status > 0:
        return f"[exit code {status}]"
    return f"[killed by signal {-status}: {signal.strsignal(-status)}]"


def describe_leftovers(in_background: bool) -> str:
    """Return the note for a command that exited before the processes that it had started."""
    if in_background:
        remedy = "Leave out `&`, and keep a server from detaching itself"
    else:
        remedy = "To keep one running, give it a call of its own with `background`, and no `&`"
    return f"[The processes that this command left running were killed when it exited. {remedy}.]"


def describe_limit(name: str, limits: ToolLimits, subject: str = "This call") -> str:
    """Return the note for a process that has met one of its limits."""
    unit, remedy = _LIMIT_WORDING[name]
    return (
        f"[{subject} met its limit of {limits.format(name)} {unit}, which counts all that it starts. "
        f"{remedy}. The user can raise `{name}` under `limits:` in sandbox.yaml.]"
    )


def looks_like_refused_fork(text: str) -> bool:
    """Return whether the output of a tool that failed suggests that the kernel refused it a process or a thread."""
    return bool(_REFUSED_FORK.search(text))


def explain_refused_fork(limits: ToolLimits) -> str:
    """Return the note for such a tool. Without a cgroup, the kernel does not say which limit it applied."""
    return (
        f"[That was probably a limit on processes and threads. This call's is {limits.format(PROCESSES)}, and the "
        "user's `ulimit -u` applies too. Start fewer at once. The user can raise `processes` under `limits:` in "
        "sandbox.yaml.]"
    )


def describe_outdated(paths: list[str]) -> str:
    """Return the result of a call that would have replaced files which have changed since the model saw them."""
    return (
        f"nothing was changed: {truncate_line(', '.join(paths), 1000)} changed after you last read or wrote it, "
        "perhaps at the user's hand, and this call would lose that. Read it with file_read, and then keep those changes"
    )


def describe_quarantine(paths: list[str]) -> str:
    """Return the note for files that a call created at forbidden paths."""
    return f"[The sandbox renamed {', '.join(paths)}: tools may not add what makes git run code.]"


def looks_like_denial(text: str, failed: bool, is_online: bool) -> bool:
    """Return whether a tool's output suggests that the sandbox stood in its way."""
    # The file tree gives a tool its agent's rights, and leaving the sandbox would not change them.
    text = _FILE_TREE_ERROR.sub("", text)
    denial = _DENIAL_AFTER_FAILURE if failed else _DENIAL_AFTER_SUCCESS
    if denial.search(text):
        return True
    return not is_online and bool(_NETWORK_ERROR.search(text))


def explain_denial(read_only: bool, is_online: bool, takes_bypass: bool) -> str:
    """Return the note that tells the model what the sandbox allows, and what to do about it."""
    writable = "only $TMPDIR, as this agent is read-only" if read_only else "the working directory and $TMPDIR"
    network = "" if is_online else "and most or all of the network "
    call = "repeat the call" if takes_bypass else "use `shell`"
    bypass = "" if read_only else f", or {call} with `bypass` set, which asks the user"
    return (
        f"[That was probably the sandbox. Tools can write {writable}. /tmp, the rest of the home directory and "
        f"other programs' sockets {network}are closed, and git's "
        f"hooks and config are read-only. Work within that{bypass}; do not try to get around it. "
        "The user can allow more in sandbox.yaml.]"
    )


def _parse_envelope(output: OutputBuffer) -> _ParsedContentEnvelope | None:
    data = output.read_all() if output.starts_with(b"{") else None
    if not data:
        return None
    try:
        fields = msgspec.json.decode(decode_utf8(data))
        # Many documents and API replies have `content` among other keys, and must be shown as they are.
        if "isError" not in fields and len(fields) != 1:
            return None
        envelope = msgspec.convert(fields, _ParsedContentEnvelope)
    except (msgspec.DecodeError, RecursionError):
        return None
    has_typed_blocks = all(isinstance(block.get("type"), str) for block in envelope.content)
    return envelope if has_typed_blocks else None


def _decode_base64(data: object) -> bytes:
    """Return the decoded bytes, or none if `data` is not a base64 string."""
    try:
        return base64.b64decode(data) if isinstance(data, str) else b""
    except ValueError:
        return b""
