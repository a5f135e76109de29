"""Tells the owner's desktop how a job stands, once for each ending or need."""

import contextlib
import hashlib

from actors import notifications
from actors.session.store import SessionStore
from protocol.bus import handles
from protocol.messages.jobs import NotifyOwner
from protocol.system.disk import DiskError
from protocol.text import truncate_line

_SUMMARIES = {"done": "is done", "failed": "has failed", "needs-you": "needs you"}
_BODY_CHARS = 200


class JobNotifier:
    """Shows the notifications that the catalog asks for. The session has the environment that leads to the desktop."""

    def __init__(self, session: SessionStore) -> None:
        self._session = session

    @handles
    async def notify_owner(self, message: NotifyOwner) -> None:
        """Show a notification, unless the last one said the same of the same run. A crash can repeat the message."""
        digest = hashlib.sha256(f"{message.run} {message.state} {message.detail}".encode()).hexdigest()[:16]
        if digest == self._session.stored.last_notice:
            return
        with contextlib.suppress(DiskError):
            self._session.update(last_notice=digest)
        summary = f"{self._session.info.name} {_SUMMARIES[message.state]}"
        body = truncate_line(message.detail, _BODY_CHARS)
        await notifications.announce(self._session.environment, summary, body, is_problem=message.state != "done")
