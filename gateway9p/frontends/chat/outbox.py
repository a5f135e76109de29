"""Prompts on their way from the draft to the agent's queue."""

from collections.abc import Awaitable, Callable

from gateway9p.client import aio
from gateway9p.client.conversation import check_prompt_size
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor
from gateway9p.frontends.chat.tasks import ActionQueue
from protocol.errors import OllieError


class Outbox:
    """Sends prompts with their attached images. A prompt that cannot be sent goes back into the draft."""

    def __init__(
        self,
        current: CurrentAgent,
        actions: ActionQueue,
        editor: DraftEditor,
        find_backend: Callable[[], Awaitable[bool]],
        images: list[str],
    ) -> None:
        self._current = current
        self._actions = actions
        self._editor = editor
        self._find_backend = find_backend
        self._has_backend = False
        self.images = images
        """The images that go with the next prompt."""
        self.unsent: list[str] = []
        """The prompts that the service has not taken yet."""

    async def ensure_backend(self) -> bool:
        """Return whether prompts have a backend to go to. Until they have, each call looks for one, and may ask."""
        if not self._has_backend:
            self._has_backend = await self._find_backend()
        return self._has_backend

    def enqueue(self, text: str, steer: bool = False) -> None:
        """Send a prompt after the prompts and commands that were typed before it."""

        async def send() -> None:
            try:
                await self.send(text, steer)
            finally:
                self.unsent.remove(text)

        self.unsent.append(text)
        self._actions.add(send)

    async def send(self, text: str, steer: bool = False) -> None:
        """Send a prompt now. One that steers the running turn leaves the images for the next."""
        images = [] if steer else self.images
        sent = False
        try:
            check_prompt_size(text)
            if await self.ensure_backend():
                await self._current.agent.send(text, steer=steer, images=images, yolo=self._current.yolo)
                images.clear()
                sent = True
        finally:
            if not sent:
                self._editor.restore(text)

    async def take_back(self) -> None:
        """Move the oldest prompt in the agent's queue back into the draft."""
        agent = self._current.agent
        if agent.queue and agent.queue[0].sender:
            raise OllieError(f"the next prompt is from {agent.queue[0].sender}, so it is left where it is")
        text = await aio.call_once(lambda tree: tree.read(f"{agent.ref.path}fifo"))
        self._editor.restore(text)
