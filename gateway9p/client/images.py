"""Reads an image that is to go with a prompt."""

import binascii

from protocol import images
from protocol.errors import BadConfig


def picture(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(images.MOST_BYTES + 1)
    except OSError as error:
        raise BadConfig(f"cannot read the image {path}: {error.strerror}") from None
    if fault := images.fault(data):
        raise BadConfig(f"cannot use the image {path}: {fault}")
    return binascii.b2a_base64(data, newline=False).decode()
