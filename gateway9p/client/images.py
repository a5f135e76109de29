"""Loading of an image that is attached to a prompt."""

import binascii

from protocol import images
from protocol.errors import ConfigError


def load_image(path: str) -> str:
    """Return an image file in base64, as a prompt takes it. Raise `ConfigError` if it is unreadable or unsupported."""
    try:
        with open(path, "rb") as file:
            data = file.read(images.MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the image {path}: {error.strerror}") from None
    if reason := images.rejection_reason(data):
        raise ConfigError(f"cannot use the image {path}: {reason}")
    return binascii.b2a_base64(data, newline=False).decode()
