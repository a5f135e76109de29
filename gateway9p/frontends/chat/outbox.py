"""Prompts and commands on their way. They take effect in the order that they were typed, and no key waits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from gateway9p.client import aio
from gateway9p.client.conversation import check_size
from gateway9p.frontends.chat.lines import RED
from protocol.errors import OllieError
from protocol.text import truncate_line

if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat

Step = Callable[[], Awaitable[object]]


class Outbox:
    def __init__(self, chat: "Chat", images: list[str]) -> None:
        self._chat, self.images = chat, images
        self.unsent: list[str] = []
        self.busy = self._has_backend = False
        self._command: asyncio.Task[None] | None = None
        self._steps: asyncio.Queue[Step] = asyncio.Queue()

    def command(self, line: str) -> None:
        async def step() -> None:
            self._command = task = self._chat.spawn(self.attempt(lambda: self._chat.commands.run(line)))
            await asyncio.wait([task])
            if task.cancelled():
                self._chat.say(f"No longer waiting for {truncate_line(line, 40)}. The service may still finish it.")

        self.later(step)

    def later(self, step: Step) -> None:
        self._steps.put_nowait(step)

    async def work(self) -> None:
        while True:
            step = await self._steps.get()
            self.busy = True
            self._chat.changed.set()
            await self.attempt(step)
            self.busy = False
            self._chat.changed.set()

    async def attempt(self, step: Step) -> None:
        try:
            await step()
        except (OllieError, OSError) as error:
            self._chat.say(str(error), RED, "✗ ")

    async def find_backend(self) -> bool:
        if not self._has_backend:
            from gateway9p.frontends.chat.setup import Setup

            self._has_backend = await Setup(self._chat).ensure()
        return self._has_backend

    def send(self, text: str, steer: bool = False) -> None:
        async def step() -> None:
            try:
                await self.deliver(text, steer)
            finally:
                self.unsent.remove(text)

        self.unsent.append(text)
        self.later(step)

    async def deliver(self, text: str, steer: bool = False) -> None:
        """A prompt that cannot be sent goes back into the draft."""
        images, sent = [] if steer else self.images, False
        try:
            check_size(text)
            if await self.find_backend():
                await self._chat.agent.send(
                    text, steer=steer, images=images, yolo=self._chat.yolo and not self._chat.planning
                )
                images.clear()
                sent = True
        finally:
            if not sent:
                self._chat.editor.give_back(text)

    async def take_back(self) -> None:
        agent = self._chat.agent
        if agent.queue and (sender := agent.queue[0].sender):
            raise OllieError(f"the next prompt is from {sender}, so it is left where it is")
        self._chat.editor.give_back(await aio.ask(lambda tree: tree.read(f"{agent.at.path}fifo")))

    def stop(self) -> None:
        async def stop() -> None:
            if (at := self._chat.agent.at).agent:
                await aio.ask(lambda tree: at.control(tree, "stop"))

        if not self._chat.agent.working and self._command and self._command.cancel():
            return
        if self.unsent and not self._chat.agent.working:
            self.later(stop)
        elif not self._chat.agent.trouble:
            self._chat.spawn(self.attempt(stop))
