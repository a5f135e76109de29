"""The parameters of ACP's methods, as far as Ollie reads them, and the conversion of their content to a prompt."""

import binascii
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from gateway9p.frontends.acp.rpc import AcpError
from protocol.images import MAX_IMAGES, media_type, rejection_reason
from protocol.text import MAX_PROMPT_BYTES, replace_surrogates, truncate_line

_MAX_SOURCE_LENGTH = 1000


class TextContent(Struct, tag="text"):
    """Text that the user typed."""

    text: str


class ImageContent(Struct, tag="image"):
    """An image, in base64."""

    data: str


class ResourceLinkContent(Struct, tag="resource_link"):
    """A mention of a file or a URL, without its contents."""

    uri: str


class EmbeddedResource(Struct):
    """The contents of a file or an editor's buffer: either `text`, or a `blob` in base64."""

    uri: str
    text: str | None = None
    blob: str = ""


class ResourceContent(Struct, tag="resource"):
    """An attachment."""

    resource: EmbeddedResource


ContentBlock = TextContent | ImageContent | ResourceLinkContent | ResourceContent


class InitializeParams(Struct, rename="camel"):
    """The parameters of `initialize`."""

    protocol_version: int
    client_capabilities: Any = None


class NewSessionParams(Struct, rename="camel"):
    """The parameters of `session/new`."""

    cwd: str
    mcp_servers: list[Any] = []


class ListSessionsParams(Struct):
    """The parameters of `session/list`."""

    cwd: str | None = None


class SessionParams(Struct, rename="camel"):
    """The parameters of any method that is about one session."""

    session_id: str


class LoadSessionParams(SessionParams):
    """The parameters of `session/load` and `session/resume`."""

    cwd: str
    mcp_servers: list[Any] = []


class PromptParams(SessionParams):
    """The parameters of `session/prompt`."""

    prompt: list[ContentBlock]


class SetModeParams(SessionParams):
    """The parameters of `session/set_mode`."""

    mode_id: str


class SetOptionParams(SessionParams):
    """The parameters of `session/set_config_option`."""

    config_id: str
    value: str


def build_prompt(blocks: list[ContentBlock]) -> tuple[str, list[str]]:
    """Turn an editor's content blocks into the text of a prompt and its images, in base64.

    An attachment is named where it stands in the text, and its contents follow the whole text.
    """
    pieces = []
    attachments = []
    images = []
    for block in blocks:
        match block:
            case TextContent():
                pieces.append(block.text)
            case ImageContent():
                images.append(_decode_base64(block.data))
            case ResourceLinkContent():
                pieces.append(_uri_to_path(block.uri))
            case ResourceContent(resource=resource):
                path = _uri_to_path(resource.uri)
                pieces.append(path)
                if resource.text is not None:
                    attachments.append(_format_attachment(path, resource.text))
                else:
                    blob = _decode_base64(resource.blob)
                    if media_type(blob):  # A blob that is not an image is only named.
                        images.append(blob)

    text = replace_surrogates("\n\n".join([_join_pieces(pieces), *attachments]))
    _validate_prompt(text, images)
    if not text.strip():
        text = "See the image."
    return text, [binascii.b2a_base64(image, newline=False).decode() for image in images]


def _join_pieces(pieces: list[str]) -> str:
    """Concatenate pieces of text, adding a space wherever two would otherwise run together."""
    parts: list[str] = []
    for piece in pieces:
        if not piece:
            continue
        if parts and not parts[-1][-1].isspace() and not piece[0].isspace():
            parts.append(" ")
        parts.append(piece)
    return "".join(parts)


def _format_attachment(path: str, text: str) -> str:
    source = truncate_line(path, _MAX_SOURCE_LENGTH).replace('"', "%22")
    return f'<attachment source="{source}">\n{text}\n</attachment>'


def _validate_prompt(text: str, images: list[bytes]) -> None:
    if not (text.strip() or images):
        raise AcpError("the prompt is empty")
    if len(text.encode()) > MAX_PROMPT_BYTES:
        raise AcpError(f"the prompt is over {MAX_PROMPT_BYTES >> 20} MiB; link to the files in place of attaching them")
    if len(images) > MAX_IMAGES:
        raise AcpError(f"a prompt takes up to {MAX_IMAGES} images; send fewer")
    for image in images:
        if reason := rejection_reason(image):
            raise AcpError(f"cannot use an image: {reason}")


def _uri_to_path(uri: str) -> str:
    """Turn a file URI into a path, which is what tools take, keeping any fragment such as #L3:9. Keep other URIs."""
    for prefix in ("file:///", "file://localhost/"):
        if uri.startswith(prefix):
            return "/" + unquote(uri.removeprefix(prefix))
    return uri


def _decode_base64(data: str) -> bytes:
    try:
        return binascii.a2b_base64(data)
    except ValueError:
        raise AcpError("an image or a blob is not in base64") from None
