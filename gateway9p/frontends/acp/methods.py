"""The methods that an editor can call. An ACP session is an Ollie session with its eldest agent."""

import contextlib
import os
from datetime import UTC, datetime
from typing import Any

from gateway9p.client import connect
from gateway9p.client.conversation import Conversation
from gateway9p.client.ninep import NinePClient
from gateway9p.client.rows import AgentRef, SessionRow, stored
from gateway9p.frontends import console
from gateway9p.frontends.acp import schema
from gateway9p.frontends.acp.rpc import Fault, Json, Peer, Request, background
from gateway9p.frontends.acp.session import Session
from gateway9p.frontends.acp.updates import Feed
from protocol import __version__
from protocol.errors import NotFound, OllieError
from protocol.text import replace_surrogates, truncate_line

NO_MCP = "Ollie has no MCP client, so the editor's MCP servers are not started. Its own tools are in tools/."


def _directory(cwd: str) -> str:
    if not os.path.isabs(cwd) or replace_surrogates(cwd) != cwd or "\0" in cwd:
        raise Fault(f"cwd must be an absolute path, not {truncate_line(cwd)!r}")
    return os.path.realpath(cwd)


class Methods:
    def __init__(self, peer: Peer, settings: dict[str, str], yolo: bool) -> None:
        self._peer, self._settings, self._yolo = peer, settings, yolo
        self._sessions: dict[str, Session] = {}
        self._made: dict[str, Conversation] = {}
        self._notices = False
        self.notifications = {"session/cancel": self.cancel}
        self.requests = {
            "initialize": self.initialize,
            "session/new": self.new,
            "session/load": self.load,
            "session/resume": self.load,
            "session/list": self.listing,
            "session/close": self.close,
            "session/delete": self.delete,
            "session/prompt": self.prompt,
            "session/set_mode": self.set_mode,
            "session/set_config_option": self.set_option,
        }

    def initialize(self, request: Request) -> Json:
        match request.parse(schema.Initialize).client_capabilities:
            case {"session": {"notices": dict()}}:
                self._notices = True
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

    def new(self, request: Request) -> Json:
        given = request.parse(schema.New)
        if not os.path.isdir(cwd := _directory(given.cwd)):
            raise Fault(f"cwd must be a directory, and {truncate_line(given.cwd)!r} is not one")
        conversation = Conversation(settings=self._settings, cwd=cwd)
        try:
            at = connect.demand(conversation.open)
        except OllieError:
            if conversation.ours:
                connect.demand(conversation.discard)
            raise
        self._made[at.session] = conversation
        return {"sessionId": at.session, **self._open(request, at, given.mcp_servers)}

    def load(self, request: Request) -> Json:
        given = request.parse(schema.Load)
        cwd = _directory(given.cwd)

        def find(tree: NinePClient) -> AgentRef:
            found = self._stored(tree, given.session_id)
            if not found.remote and os.path.realpath(found.cwd) != cwd:
                raise Fault(f"that session belongs to {found.cwd}; open it from there")
            return Conversation(found.id, cwd=found.cwd).open(tree)

        return self._open(request, connect.demand(find), given.mcp_servers)

    def _open(self, request: Request, at: AgentRef, mcp_servers: list[Any]) -> Json:
        if earlier := self._sessions.get(at.session):
            earlier.feed.close()
        session = Session(at, Feed(self._peer, at, self._notices), self._yolo)
        answer = connect.demand(lambda tree: session.prepare(tree, replay=request.method == "session/load"))
        self._sessions[at.session] = session

        def begin() -> None:
            session.offer_commands()
            if mcp_servers:
                console.warn(NO_MCP)
                session.feed.notice("warning", NO_MCP)
            session.feed.follow()

        request.afterwards = begin  # An editor drops news of a session whose id it has yet to learn.
        return answer

    def listing(self, request: Request) -> Json:
        cwd = (given := request.parse(schema.Listing).cwd) and _directory(given)
        sessions = [
            {
                "sessionId": each.id,
                "cwd": given or each.cwd,
                "title": each.title or each.name,
                "updatedAt": datetime.fromtimestamp(each.used, UTC).isoformat(timespec="seconds"),
            }
            for each in connect.demand(stored)
            if not (each.remote or each.ephemeral) and (not cwd or cwd == os.path.realpath(each.cwd))
        ]
        return {"sessions": sessions}

    def prompt(self, request: Request) -> Json:
        given = request.parse(schema.Prompt)
        return {"stopReason": self._session(given).prompt(*schema.prompt(given.prompt), request.cancelled)}

    def cancel(self, request: Request) -> None:
        session = self._session(given := request.parse(schema.About))
        session.feed.permissions.stopping = True
        if not self._cancel_prompts(given.session_id):
            background(session.stop)

    def close(self, request: Request) -> Json:
        session = self._session(given := request.parse(schema.About))
        self._cancel_prompts(given.session_id)
        self._sessions.pop(given.session_id, None)
        session.feed.close()
        self._drop_if_empty(session)
        return {}

    def leave(self) -> None:
        for session in list(self._sessions.values()):
            self._drop_if_empty(session)

    def _drop_if_empty(self, session: Session) -> None:
        """Editors begin a thread whenever their panel opens."""
        if not session.prompted and (conversation := self._made.pop(session.at.session, None)):
            with contextlib.suppress(OllieError), contextlib.closing(NinePClient()) as tree:
                conversation.discard_if_unused(tree)

    def delete(self, request: Request) -> Json:
        id = request.parse(schema.About).session_id
        if id in self._sessions:
            self.close(request)
        with contextlib.suppress(NotFound):
            connect.demand(lambda tree: AgentRef(self._stored(tree, id).id).remove(tree))
        return {}

    def set_mode(self, request: Request) -> Json:
        given = request.parse(schema.SetMode)
        self._session(given).choose("mode", given.mode_id)
        return {}

    def set_option(self, request: Request) -> Json:
        given = request.parse(schema.SetOption)
        return {"configOptions": self._session(given).choose(given.config_id, given.value)}

    def _cancel_prompts(self, session: str) -> bool:
        prompts = [each for each in list(self._peer.running) if each.method == "session/prompt"]
        ours = [each for each in prompts if isinstance(each.params, dict) and each.params.get("sessionId") == session]
        for each in ours:
            each.cancelled.set()
        return bool(ours)

    def _session(self, about: schema.About) -> Session:
        if not (session := self._sessions.get(about.session_id)):
            raise NotFound(
                f"no session {truncate_line(about.session_id, 60)!r} is open; use session/new or session/load"
            )
        return session

    def _stored(self, tree: NinePClient, id: str) -> SessionRow:
        if not (found := next((each for each in stored(tree) if each.id == id), None)):
            raise NotFound(f"there is no session {truncate_line(id, 60)!r}; session/list has those that are stored")
        return found
