"""The pictures that models can be shown. The shipped tools import this, so it imports nothing."""

MAX_BYTES = 3_750_000
"""As base64 that is 5 MB, the lowest of the providers' limits."""
MAX_IMAGES = 4
FORMATS = "PNG, JPEG, GIF or WebP"

ImageData = tuple[str, bytes]
"""A media type and the data."""


def media_type(head: bytes) -> str | None:
    """Told by the content, since providers refuse a picture whose name or label lies."""
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if head.startswith((b"GIF87a", b"GIF89a")) and b"\0" in head[:1024]:
        return "image/gif"
    return "image/webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def rejection_reason(data: bytes) -> str | None:
    if not media_type(data):
        return f"it is not a {FORMATS} picture; convert it to one"
    return (
        f"it is over {MAX_BYTES / 1e6} MB, which is all that models take; scale it down" if data[MAX_BYTES:] else None
    )
