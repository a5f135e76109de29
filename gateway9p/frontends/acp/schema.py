"""The parameters of each method, as far as Ollie reads them."""

import binascii
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from gateway9p.frontends.acp.rpc import Fault
from protocol import images as pictures
from protocol.text import MAX_PROMPT_BYTES, replace_surrogates, truncate_line

# Turns an editor's content blocks into a prompt.


class Text(Struct, tag="text"):
    text: str


class Image(Struct, tag="image"):
    data: str


class Link(Struct, tag="resource_link"):
    uri: str


class Contents(Struct):
    uri: str
    text: str | None = None
    blob: str = ""


class Resource(Struct, tag="resource"):
    resource: Contents


Content = Text | Image | Link | Resource


def _mention(uri: str) -> str:
    """A file's path, which the tools take, with any fragment such as #L3:9."""
    for start in ("file:///", "file://localhost/"):
        if uri.startswith(start):
            return "/" + unquote(uri.removeprefix(start))
    return uri


def _decoded(data: str) -> bytes:
    try:
        return binascii.a2b_base64(data)
    except ValueError:
        raise Fault("an image or a blob is not in base64") from None


def prompt(blocks: list[Content]) -> tuple[str, list[str]]:
    """The text and the pictures. An attachment is named where it stands, and follows the whole text."""
    words: list[str] = []
    attached, images = [], []
    for block in blocks:
        match block:
            case Text():
                piece = block.text
            case Image():
                images.append(_decoded(block.data))
                continue
            case Link():
                piece = _mention(block.uri)
            case Resource(resource=held):
                piece = _mention(held.uri)
                if held.text is not None:
                    source = truncate_line(piece, 1000).replace('"', "%22")
                    attached.append(f'<attachment source="{source}">\n{held.text}\n</attachment>')
                elif pictures.media_type(data := _decoded(held.blob)):
                    images.append(data)
        if piece:
            words += [" "] * bool(words and not words[-1][-1].isspace() and not piece[0].isspace()) + [piece]
    text = replace_surrogates("\n\n".join(["".join(words), *attached]))
    if not (text.strip() or images):
        raise Fault("the prompt is empty")
    if len(text.encode()) > MAX_PROMPT_BYTES:
        raise Fault(f"the prompt is over {MAX_PROMPT_BYTES >> 20} MiB; link to the files in place of attaching them")
    if len(images) > pictures.MAX_IMAGES:
        raise Fault(f"a prompt takes up to {pictures.MAX_IMAGES} images; send fewer")
    if fault := next(filter(None, map(pictures.rejection_reason, images)), None):
        raise Fault(f"cannot use an image: {fault}")
    encoded = [binascii.b2a_base64(data, newline=False).decode() for data in images]
    return text if text.strip() else "See the image.", encoded


class Initialize(Struct, rename="camel"):
    protocol_version: int
    client_capabilities: Any = None


class New(Struct, rename="camel"):
    cwd: str
    mcp_servers: list[Any] = []


class About(Struct, rename="camel"):
    session_id: str


class Load(About):
    cwd: str
    mcp_servers: list[Any] = []


class Prompt(About):
    prompt: list[Content]


class SetMode(About):
    mode_id: str


class SetOption(About):
    config_id: str
    value: str


class Listing(Struct):
    cwd: str | None = None
