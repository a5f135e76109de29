"""A file that is open in a server, and whether the server's last diagnostics are about its present text."""

import math
import time
from typing import Any

Diagnostics = list[dict[str, Any]]
"""The protocol's `Diagnostic` objects for one file."""

_SILENCE_FACTOR = 1.5


class OpenDocument:
    """The text last sent to the server for one file, and the diagnostics that came back."""

    def __init__(self, path: str, settle_seconds: float) -> None:
        self.path = path
        self.text = ""
        self.version = 0
        self.needs_reopen = False
        """Whether another file has changed since this one was sent. A server need not check it again by itself."""
        self.diagnostics: Diagnostics = []
        self.trusted_at = math.inf
        """The time from which `diagnostics` is taken to be about `text`."""
        self.reported = False
        """Whether `lsp_diagnostics` has returned these diagnostics already."""
        self._settle_seconds = settle_seconds
        self._previous_text: str | None = None
        """The last earlier text whose diagnostics were trusted."""
        self._previous_diagnostics: Diagnostics = []
        self._unanswered_texts = 0
        self._unanswered_since = 0.0

    @property
    def trusted(self) -> bool:
        """Whether `diagnostics` is about the present text."""
        return self.trusted_at <= time.monotonic()

    @property
    def ever_checked(self) -> bool:
        """Whether `diagnostics` tells what errors the file has had, though perhaps in an older text."""
        return self.trusted or self._previous_text is not None

    def diagnostics_for(self, text: str) -> Diagnostics | None:
        """Return the last trusted diagnostics of that text, whatever has changed since, or None if there are none."""
        if self.trusted and text == self.text:
            return self.diagnostics
        if text == self._previous_text:
            return self._previous_diagnostics
        return None

    def record_sent(self, text: str, version: int) -> None:
        """Record that the server has been sent a new text."""
        if self.trusted:
            self._previous_text = self.text
            self._previous_diagnostics = self.diagnostics
            self._unanswered_texts = 0
        if not self._unanswered_texts:
            self._unanswered_since = time.monotonic()
        self._unanswered_texts += 1

        self.text = text
        self.version = version
        self.trusted_at = math.inf
        self.reported = False
        self.needs_reopen = False

    def record_diagnostics(self, diagnostics: Diagnostics, version: int | None) -> None:
        """Record diagnostics from the server, unless they name an older version."""
        now = time.monotonic()
        if version == self.version:
            self.diagnostics = diagnostics
            self.trusted_at = now
        elif version is None:
            # With no version, reports are counted against the texts sent. While one is still owed, this report may be
            # about an older text, or the server may have skipped that text. Silence for longer than this report took
            # means the latter.
            self._unanswered_texts = max(self._unanswered_texts - 1, 0)
            silence = _SILENCE_FACTOR * (now - self._unanswered_since) if self._unanswered_texts else 0
            self.diagnostics = diagnostics
            self.trusted_at = now + self._settle_seconds + silence
