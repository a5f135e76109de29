"""One prompt, followed to its end through whatever crashes."""

import json
import time
from argparse import Namespace

from gateway9p.client.connect import ServiceConnection
from gateway9p.client.conversation import Conversation, Turn
from gateway9p.client.ninep import NinePClient, StorageError
from gateway9p.client.rows import WORKING
from gateway9p.frontends import console
from gateway9p.frontends.cli.activity import Activity
from protocol.errors import ConfigError, OllieError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Job:
    """Every step can be repeated without harm, so a lost connection only means doing it again."""

    def __init__(self, chosen: Namespace, prompt: str) -> None:
        self._chosen, self._prompt = chosen, prompt
        self._conversation = Conversation(
            chosen.session or "",
            latest=chosen.latest,
            ephemeral=chosen.ephemeral,
            remote=chosen.remote,
            settings=chosen.settings,
        )
        self._keyboard = console.keyboard()
        self._bypass = chosen.bypass or ("deny" if self._keyboard is None else "ask")
        self._turn = Turn(prompt, yolo=chosen.yolo, bypass=self._bypass, images=chosen.image)
        self._shown: set[str] = set()
        self.activity = Activity()
        self._link = ServiceConnection()

    def run(self) -> "dict[str, Any]":
        try:
            self._link.persist(self._open)
        except OllieError as error:
            self._link.persist(self._conversation.discard)
            raise (error if isinstance(error, StorageError) else ConfigError(error)) from None
        if self._conversation.was_paused:
            self._link.persist(lambda tree: self._conversation.at.whole.control(tree, "resume"))
            self.activity.line("The session was paused, and is resumed.")
        elif not self._conversation.ours and self._link.persist(self._is_busy):
            self.activity.line("The agent is at work on an earlier prompt, so this one waits.")
        return self._link.persist(self._follow)

    def _open(self, tree: NinePClient) -> None:
        self._conversation.open(tree)

    def _is_busy(self, tree: NinePClient) -> bool:
        return bool(self._conversation.at.agent) and self._conversation.at.value(tree, "state") in WORKING

    def _follow(self, tree: NinePClient) -> "dict[str, Any]":
        return self._turn.run(tree, self._conversation.at, lambda block: self._take(tree, block))

    def _take(self, tree: NinePClient, block: "dict[str, Any]") -> None:
        if block["id"] not in self._shown:
            self._show(block)
        if block["role"] == "bypass" and self._bypass == "ask":
            from gateway9p.frontends.cli import question

            question.ask(tree, self._conversation.at, block["id"], self._keyboard, self.activity)

    def _show(self, block: "dict[str, Any]") -> None:
        self.activity.block(block)
        if not block.get("partial"):
            self._shown.add(block["id"])
            if self._chosen.json:
                self.activity.clear()
                print(json.dumps(block), flush=True)

    def stop(self) -> None:
        self._link.renew()  # The signal may have come in the middle of a message.
        if not self._turn.sent:
            return self._link.persist(self._conversation.discard)
        for _ in range(20):
            try:
                return self._link.persist(self._halt)
            except OllieError:
                time.sleep(0.05)  # The prompt may still be on its way.
        return None

    def _halt(self, tree: NinePClient) -> None:
        self._conversation.at.control(tree, f"stop {self._turn.id}")

    def close(self) -> None:
        self.activity.clear()
        if self._chosen.ephemeral:
            self._link.persist(self._conversation.discard)
