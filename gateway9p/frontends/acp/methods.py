"""The handlers of the ACP methods that an editor can call."""

import contextlib
import os
from datetime import UTC, datetime
from typing import Any

from gateway9p.client import connect
from gateway9p.client.conversation import Conversation
from gateway9p.client.ninep import NinePClient
from gateway9p.client.refs import AgentRef, SessionRow, list_sessions
from gateway9p.frontends import console
from gateway9p.frontends.acp import schema
from gateway9p.frontends.acp.rpc import AcpError, EditorConnection, EditorRequest, Json, start_thread
from gateway9p.frontends.acp.session import AcpSession
from gateway9p.frontends.acp.updates import UpdateSender
from protocol import __version__
from protocol.errors import NotFound, OllieError
from protocol.text import replace_surrogates, truncate_line

_NO_MCP_WARNING = "Ollie has no MCP client, so the editor's MCP servers are not started. Its own tools are in tools/."


class AcpMethods:
    """The handlers for one editor, and the sessions that it has open.

    `requests` and `notifications` are the tables for `EditorConnection.serve`. `settings` apply to new sessions.
    """

    def __init__(self, editor: EditorConnection, settings: dict[str, str], yolo: bool) -> None:
        self._editor = editor
        self._settings = settings
        self._yolo = yolo
        self._supports_notices = False
        self._sessions: dict[str, AcpSession] = {}
        self._created: dict[str, Conversation] = {}
        """The sessions that this editor created, by id."""
        self.notifications = {"session/cancel": self._cancel}
        self.requests = {
            "initialize": self._initialize,
            "session/new": self._new_session,
            "session/load": self._load_session,
            "session/resume": self._load_session,
            "session/list": self._list_sessions,
            "session/close": self._close_session,
            "session/delete": self._delete_session,
            "session/prompt": self._prompt,
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
        }

    def discard_unused_sessions(self) -> None:
        """Delete the open sessions that this editor created and nobody prompted. Call this when the editor leaves."""
        for session in list(self._sessions.values()):
            self._discard_if_unused(session)

    def _initialize(self, request: EditorRequest) -> Json:
        match request.parse_params(schema.InitializeParams).client_capabilities:
            case {"session": {"notices": dict()}}:
                self._supports_notices = True
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "ollie", "title": "Ollie", "version": __version__},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
                "mcpCapabilities": {"http": False, "sse": False},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
            },
        }

    def _new_session(self, request: EditorRequest) -> Json:
        params = request.parse_params(schema.NewSessionParams)
        cwd = _resolve_cwd(params.cwd)
        if not os.path.isdir(cwd):
            raise AcpError(f"cwd must be a directory, and {truncate_line(params.cwd)!r} is not one")

        conversation = Conversation(settings=self._settings, cwd=cwd)
        try:
            agent = connect.call_now(conversation.open)
        except OllieError:
            if conversation.created_session:
                connect.call_now(conversation.discard)
            raise
        self._created[agent.session] = conversation
        return {"sessionId": agent.session, **self._open_session(request, agent, params.mcp_servers)}

    def _load_session(self, request: EditorRequest) -> Json:
        """Handle `session/load`, which replays the history, and `session/resume`, which does not."""
        params = request.parse_params(schema.LoadSessionParams)
        cwd = _resolve_cwd(params.cwd)

        def find_agent(tree: NinePClient) -> AgentRef:
            row = _find_stored_session(tree, params.session_id)
            if not row.remote and os.path.realpath(row.cwd) != cwd:
                raise AcpError(f"that session belongs to {row.cwd}; open it from there")
            return Conversation(row.id, cwd=row.cwd).open(tree)

        return self._open_session(request, connect.call_now(find_agent), params.mcp_servers)

    def _open_session(self, request: EditorRequest, agent: AgentRef, mcp_servers: list[Any]) -> Json:
        if previous := self._sessions.get(agent.session):
            previous.updates.close()
        updates = UpdateSender(self._editor, agent, self._supports_notices)
        session = AcpSession(agent, updates, self._yolo)
        response = connect.call_now(lambda tree: session.open(tree, replay=request.method == "session/load"))
        self._sessions[agent.session] = session

        def start_updates() -> None:
            session.send_commands()
            if mcp_servers:
                console.warn(_NO_MCP_WARNING)
                updates.send_notice("warning", _NO_MCP_WARNING)
            updates.follow()

        request.after_response = start_updates  # An editor drops the updates of a session whose id it does not know.
        return response

    def _list_sessions(self, request: EditorRequest) -> Json:
        params = request.parse_params(schema.ListSessionsParams)
        cwd = _resolve_cwd(params.cwd) if params.cwd else None
        sessions = []
        for row in connect.call_now(list_sessions):
            if row.remote or row.ephemeral:
                continue
            if cwd and cwd != os.path.realpath(row.cwd):
                continue
            sessions.append(
                {
                    "sessionId": row.id,
                    "cwd": params.cwd or row.cwd,
                    "title": row.title or row.name,
                    "updatedAt": datetime.fromtimestamp(row.last_used, UTC).isoformat(timespec="seconds"),
                }
            )
        return {"sessions": sessions}

    def _close_session(self, request: EditorRequest) -> Json:
        session_id = request.parse_params(schema.SessionParams).session_id
        session = self._get_session(session_id)
        self._cancel_prompts(session_id)
        self._sessions.pop(session_id, None)
        session.updates.close()
        self._discard_if_unused(session)
        return {}

    def _delete_session(self, request: EditorRequest) -> Json:
        session_id = request.parse_params(schema.SessionParams).session_id
        if session_id in self._sessions:
            self._close_session(request)

        def delete(tree: NinePClient) -> None:
            row = _find_stored_session(tree, session_id)  # Only a real id may become a path.
            AgentRef(row.id).remove(tree)

        with contextlib.suppress(NotFound):
            connect.call_now(delete)
        return {}

    def _prompt(self, request: EditorRequest) -> Json:
        params = request.parse_params(schema.PromptParams)
        session = self._get_session(params.session_id)
        text, images = schema.build_prompt(params.prompt)
        return {"stopReason": session.prompt(text, images, request.cancelled)}

    def _cancel(self, request: EditorRequest) -> None:
        """Stop the editor's own prompts in a session or, if it has none, whichever turn is running there."""
        session_id = request.parse_params(schema.SessionParams).session_id
        session = self._get_session(session_id)
        session.updates.permissions.stopping = True
        if not self._cancel_prompts(session_id):
            start_thread(session.stop)

    def _set_mode(self, request: EditorRequest) -> Json:
        params = request.parse_params(schema.SetModeParams)
        self._get_session(params.session_id).set_option("mode", params.mode_id)
        return {}

    def _set_option(self, request: EditorRequest) -> Json:
        params = request.parse_params(schema.SetOptionParams)
        return {"configOptions": self._get_session(params.session_id).set_option(params.config_id, params.value)}

    def _cancel_prompts(self, session_id: str) -> bool:
        """Cancel the editor's running prompts in a session. Return whether there were any."""
        found = False
        for request in list(self._editor.running):
            is_prompt = request.method == "session/prompt" and isinstance(request.params, dict)
            if is_prompt and request.params.get("sessionId") == session_id:
                request.cancelled.set()
                found = True
        return found

    def _discard_if_unused(self, session: AcpSession) -> None:
        """Delete a session that was never prompted. Editors create one whenever their panel opens."""
        if session.was_prompted:
            return
        if conversation := self._created.pop(session.agent.session, None):
            with contextlib.suppress(OllieError), contextlib.closing(NinePClient()) as tree:
                conversation.discard_if_unused(tree)

    def _get_session(self, session_id: str) -> AcpSession:
        session = self._sessions.get(session_id)
        if not session:
            raise NotFound(f"no session {truncate_line(session_id, 60)!r} is open; use session/new or session/load")
        return session


def _find_stored_session(tree: NinePClient, session_id: str) -> SessionRow:
    for row in list_sessions(tree):
        if row.id == session_id:
            return row
    raise NotFound(f"there is no session {truncate_line(session_id, 60)!r}; session/list has those that are stored")


def _resolve_cwd(cwd: str) -> str:
    """Validate a working directory from the editor, and return its real path."""
    if not os.path.isabs(cwd) or replace_surrogates(cwd) != cwd or "\0" in cwd:
        raise AcpError(f"cwd must be an absolute path, not {truncate_line(cwd)!r}")
    return os.path.realpath(cwd)
