"""Reads the prompt that tells a model of the end of its background process, so that a person need not see its XML."""

import html
import re
from typing import NamedTuple

from gateway9p.client.follow import BlockDict

SENDER_PREFIX = "proc/"
"""The sender of such a prompt is this and the process's id."""

_REPORT = re.compile(
    r'<system-proc-interrupt id="(?P<id>\w+)" cmd="(?P<command>[^"]*)" status="(?P<status>\w+)" exit="(?P<exit>\d*)">\n'
    r"(?P<output>.*)\n</system-proc-interrupt>",
    re.DOTALL,
)


class ProcessEnd(NamedTuple):
    """How a background process ended. `id` is also that of the call block that started it."""

    id: str
    command: str
    status: str
    exit_code: str
    output: str

    @property
    def failed(self) -> bool:
        """Whether it ended in any way but with exit code 0."""
        return (self.status, self.exit_code) != ("exited", "0")


def parse(block: BlockDict) -> ProcessEnd | None:
    """Return the end that a block reports, or None if it is any other block."""
    match = block.get("from", "").startswith(SENDER_PREFIX) and _REPORT.fullmatch(block["content"])
    if not match:
        return None
    return ProcessEnd(
        id=match["id"],
        command=html.unescape(match["command"]),
        status=match["status"],
        exit_code=match["exit"],
        output=match["output"],
    )


def describe_status(status: str, exit_code: str) -> str:
    """Return what became of a process that has ended, such as `failed with exit code 2`."""
    if status == "exited":
        return "finished" if exit_code == "0" else f"failed with exit code {exit_code}"
    return "was killed" if status == "killed" else "was interrupted"
