"""Reads an image that is to go with a prompt."""

import binascii

from protocol import images
from protocol.errors import ConfigError


def picture(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(images.MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the image {path}: {error.strerror}") from None
    if fault := images.rejection_reason(data):
        raise ConfigError(f"cannot use the image {path}: {fault}")
    return binascii.b2a_base64(data, newline=False).decode()
