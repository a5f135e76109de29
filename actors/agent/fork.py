"""Forks a conversation: writes the journal that a copy of this agent starts with."""

from collections.abc import Iterator

import msgspec

from actors import discovery
from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfigLoader
from actors.journal import file as journal_file
from actors.journal import records
from actors.journal.settings import apply_cfg
from protocol.bus import handles
from protocol.messages.undo import Fork


class ForkHandler:
    """Answers the request to fork. The session then makes a new agent from the draft journal."""

    def __init__(self, store: AgentStore, config_loader: TurnConfigLoader) -> None:
        self._store = store
        self._state = store.state
        self._config_loader = config_loader

    @handles
    async def fork(self, request: Fork) -> str:
        """Write the draft, and return its path. The copy is a top-level agent, even if this is a sub-agent."""
        settings = msgspec.structs.replace(self._state.settings, parent="", depth=0, project="", call="", checkpoint="")
        session = await self._config_loader.fetch_environment()
        detected_backend = await discovery.detect_default(session.environment)
        settings = apply_cfg(settings, request.settings, session.environment, detected_backend)
        return journal_file.write_draft(self._store.session_id, settings, self._copy_records())

    def _copy_records(self) -> Iterator[records.Record]:
        """Yield the transcript, the context and the plan. The copy gets no queue, no usage and no turns to undo."""
        for _, _, record in self._store.journal.read_records():
            if record and record.blocks:
                yield records.NoteAdded(blocks=record.blocks)
        yield records.ContextInherited(self._state.context.inheritable_messages())
        yield records.PlanWritten(self._state.plan)
        yield records.Idle()
