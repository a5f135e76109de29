"""The images that models can be shown. The shipped tools import this module, so it imports nothing."""

MAX_BYTES = 3_750_000
"""The largest image. As base64 that is 5 MB, the lowest of the providers' limits."""
MAX_IMAGES = 4
"""The most images in one prompt or one tool result."""
FORMATS = "PNG, JPEG, GIF or WebP"

ImageData = tuple[str, bytes]
"""An image's media type and its bytes."""


def media_type(head: bytes) -> str | None:
    """Return the media type of the image that starts with these bytes, or None if it is not one of FORMATS.

    The content decides, not the file's name, because providers refuse an image whose label is wrong.
    """
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if head.startswith((b"GIF87a", b"GIF89a")) and b"\0" in head[:1024]:  # Text may start with these letters too.
        return "image/gif"
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "image/webp"
    return None


def rejection_reason(data: bytes) -> str | None:
    """Return why a model cannot be shown these bytes, with the remedy, or None if it can."""
    if not media_type(data):
        return f"it is not a {FORMATS} picture; convert it to one"
    if len(data) > MAX_BYTES:
        return f"it is over {MAX_BYTES / 1e6} MB, which is all that models take; scale it down"
    return None
