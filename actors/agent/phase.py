"""What an agent is doing, as its `state` file shows it, and whether its session is paused."""

from typing import Literal

from actors.agent.events import AgentEvents, ChangeNotifier

Phase = Literal["idle", "thinking", "calling", "waiting", "paused"]


class PhaseTracker:
    """Holds the current phase, publishes its changes, and holds a turn back while the session is paused."""

    def __init__(self, events: AgentEvents, changes: ChangeNotifier, session_paused: bool) -> None:
        self._events = events
        self._changes = changes
        self.session_paused = session_paused
        """A running turn finishes its current step first, so the phase may become "paused" only later."""
        self.current: Phase = "paused" if session_paused else "idle"

    def set_session_paused(self, paused: bool) -> None:
        """Note whether the session is paused, and wake the tasks that wait on that."""
        self.session_paused = paused
        self._changes.notify()

    def show(self, phase: Phase) -> None:
        """Change to a phase, or to "paused" if the session is paused."""
        if self.session_paused:
            phase = "paused"
        if phase != self.current:
            self.current = phase
            self._events.publish("state", phase)

    async def enter(self, phase: Phase) -> None:
        """Wait until the session is not paused, and then change to a phase."""
        while self.session_paused:
            self.show("paused")
            await self._changes.wait_changed()
        self.show(phase)
