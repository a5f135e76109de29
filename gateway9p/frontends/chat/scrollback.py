"""Prints the agent's blocks and the chat's own messages to the terminal's scrollback."""

from collections.abc import Sequence

from gateway9p.client.follow import BlockDict
from gateway9p.frontends.chat.lines import BOLD, DIM, RED, Line, format_notice, format_table
from gateway9p.frontends.chat.screen import ChatScreen
from gateway9p.frontends.chat.transcript import ChatTranscript


class Scrollback:
    """The printed part of the chat. Everything goes through the transcript, which spaces the entries."""

    def __init__(self, screen: ChatScreen) -> None:
        self._screen = screen
        self.transcript = ChatTranscript()

    @property
    def width(self) -> int:
        """The columns that a line may take."""
        return self._screen.width

    def reset_transcript(self) -> None:
        """Start a new transcript, for another agent. What has been printed stays."""
        self.transcript = ChatTranscript()

    def print_block(self, block: BlockDict) -> None:
        """Print whatever the agent's next block makes final."""
        is_first = not self.transcript.last_block_id and not block.get("partial")
        if is_first and (block["turn"] > 1 or block["role"] in ("assistant", "call", "tool")):
            self.print_notice("Earlier parts are left out here. /history shows them.")
        self._screen.print_lines(self.transcript.add(block, self.width))

    def print(self, lines: list[Line]) -> None:
        """Print lines as one entry, after a blank line."""
        self._screen.print_lines(self.transcript.separate(lines))

    def print_notice(self, text: str, style: str = DIM, marker: str = "  ") -> None:
        """Print a message from the chat itself."""
        self.print(format_notice(text, self.width, style, marker))

    def print_heading(self, text: str) -> None:
        """Print a line that sets what follows apart from what came before."""
        self.print_notice(text, BOLD, "─ ")

    def print_error(self, error: Exception) -> None:
        """Print an error's message."""
        self.print_notice(str(error), RED, "✗ ")

    def print_table(self, rows: Sequence[Sequence[str]]) -> None:
        """Print rows that each have a name and a description."""
        self.print(format_table(rows, self.width))
