"""An editor for `ollie acp`: the protocol's official SDK, made blocking."""

import asyncio
import contextlib
import queue
import threading

import acp
from acp import schema

MESSAGE_TYPES = {
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/resume": schema.ResumeSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/close": schema.CloseSessionResponse,
    "session/delete": schema.DeleteSessionResponse,
    "session/prompt": schema.PromptResponse,
    "session/set_mode": schema.SetSessionModeResponse,
    "session/set_config_option": schema.SetSessionConfigOptionResponse,
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}


def contains(whole, part):
    """Return whether every value of `part` is also in `whole`, at any depth."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


class Editor:
    """Runs `ollie acp`, records all that it sends, and checks that against the SDK's schema on leaving."""

    def __init__(self, world, *options, env=None, **capabilities):
        self.world = world
        self.received = []
        self.questions = queue.Queue()
        self._methods = {}
        self._loop = asyncio.new_event_loop()
        self._stack = contextlib.AsyncExitStack()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        spawned = acp.spawn_agent_process(
            self,
            "ollie",
            "acp",
            *options,
            env=world.env | (env or {}),
            cwd=world.root,
            observers=[self._observe],
            transport_kwargs={"limit": 1 << 24},
        )
        self._agent, self._process = self._submit(self._stack.enter_async_context(spawned)).result()
        client_capabilities = schema.ClientCapabilities.model_validate(capabilities)
        self.do("initialize", protocol_version=1, client_capabilities=client_capabilities)

    def _submit(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _observe(self, event):
        message = event.message
        if event.direction == "outgoing":
            if "id" in message and "method" in message:
                self._methods[message["id"]] = message["method"]
        elif "method" in message:
            self.received.append((message["method"], message["params"]))
        elif "result" in message:
            self.received.append((self._methods[message["id"]], message["result"]))

    async def session_update(self, **_):
        """They are read from `received`, which has them as they were sent."""

    async def request_permission(self, tool_call, options, **_):
        """A test answers by giving the question's `answer` the kind of an option."""
        answer = self._loop.create_future()
        self.questions.put((tool_call, lambda kind: self._loop.call_soon_threadsafe(answer.set_result, kind)))
        kind = await answer
        outcomes = [{"outcome": "selected", "optionId": option.option_id} for option in options if option.kind == kind]
        return schema.RequestPermissionResponse(outcome=outcomes[0] if outcomes else {"outcome": "cancelled"})

    def begin(self, method, **params):
        return self._submit(getattr(self._agent, method)(**params))

    def do(self, method, **params):
        return self.begin(method, **params).result(60)

    def new(self, **more):
        return self.do("new_session", cwd=str(self.world.project), **{"mcp_servers": []} | more).session_id

    def prompt(self, session, *blocks):
        blocks = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        return self.begin("prompt", session_id=session, prompt=blocks)

    def ask(self, session, *blocks):
        return self.prompt(session, *blocks).result(60).stop_reason

    def updates(self, session, kind=None):
        found = [params for method, params in self.received if method == "session/update"]
        found = [params["update"] for params in found if params["sessionId"] == session]
        return [update for update in found if kind in (None, update["sessionUpdate"])]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(session, kind))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        async def leave():
            await self._stack.aclose()
            return await self._process.stderr.read()

        self.stderr = self._submit(leave()).result(30).decode()
        self._loop.call_soon_threadsafe(self._loop.stop)
        assert "Traceback" not in self.stderr, self.stderr
        self.validate_and_clear()

    def validate_and_clear(self):
        for method, sent in self.received:
            # The SDK drops a field that is unknown or malformed, so a message is right if all of it survives.
            assert contains(MESSAGE_TYPES[method].model_validate(sent).model_dump(by_alias=True), sent), (method, sent)
        self.received.clear()
