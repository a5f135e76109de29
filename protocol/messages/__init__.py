"""The requests that actors exchange, in a module for each receiver or subject, and the actors' addresses.

An address is a role, followed by whatever tells that actor from others of its role: `agent/SESSION/AGENT`.
"""

from typing import Generic, TypeVar

import msgspec

R = TypeVar("R")

SUPERVISOR = "supervisor"
GATEWAY = "gateway"
CATALOG = "catalog"
TOOLHOST = "toolhost"
MODELS = "models"
EMBEDDED = "embedded"
EMBEDDING = "embedding"


class Request(msgspec.Struct, Generic[R]):
    """A message that is answered with an R, or with an OllieError.

    The supervisor sends it again if its receiver dies first, so handling it twice must do no harm. A request that
    changes something therefore often has an `id`, chosen by the sender, by which the receiver knows a repeat.
    """


def session_address(session: str) -> str:
    """Return the address of a session's actor, from its id."""
    return f"session/{session}"


def agent_address(session: str, agent: str) -> str:
    """Return the address of an agent's actor, from its session's id and its own."""
    return f"agent/{session}/{agent}"


def host_address(remote: str) -> str:
    """Return the address that runs a session's tools: the link to a remote machine, or else the local tool host."""
    return f"link/{remote}" if remote else TOOLHOST
