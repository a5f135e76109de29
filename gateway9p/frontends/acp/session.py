"""One conversation that an editor has open: its prompts, commands and settings."""

import contextlib
import re
import threading
from functools import partial

from gateway9p.client import connect, help_file
from gateway9p.client.conversation import Turn, request
from gateway9p.client.follow import Block, is_cut_off_notice
from gateway9p.client.ninep import Disconnected, NinePClient, StepLimitError, parse_error
from gateway9p.client.rows import AgentRef
from gateway9p.frontends.acp import cards
from gateway9p.frontends.acp.rpc import FAILED, Fault, Json, background
from gateway9p.frontends.acp.updates import Feed
from protocol.errors import NotFound, OllieError, did_you_mean
from protocol.text import parse_rows, strip_ansi, truncate_line

# What an editor's menus offer: profiles as modes, backends and models.


KEYS = {"mode": "agent", "backend": "backend", "model": "model"}
"""The key in `cfg` of each option."""
LISTING_SECONDS = 2


class Choices:
    def __init__(self, at: AgentRef) -> None:
        self._at = at
        self._models: dict[str, list[str]] = {}

    def options(self, tree: NinePClient) -> list[Json]:
        now = self._at.pairs(tree, "cfg")
        backends: dict[str, str] = {}
        with contextlib.suppress(OllieError):  # The first prompt will say what is wrong with them.
            backends = {row[0]: row[2] for row in parse_rows(tree.read("backends"))}
        if now["backend"] not in self._models:
            self._models[now["backend"]] = []
            background(connect.whenever, lambda own: self._list(own, now["backend"])).join(LISTING_SECONDS)
        profiles = {row[0]: row[1] for row in parse_rows(tree.read("agents"))}
        return [
            _select("mode", "Profile", now["agent"], profiles) | {"category": "mode"},
            _select("model", "Model", now["model"], dict.fromkeys(self._models[now["backend"]], ""))
            | {"category": "model"},
            _select("backend", "Backend", now["backend"], backends),
        ]

    def _list(self, tree: NinePClient, backend: str) -> None:
        self._models[backend] = [row[0] for row in parse_rows(self._at.control(tree, "models"))]

    def choose(self, tree: NinePClient, option: str, value: str) -> None:
        if option not in KEYS:
            raise Fault(f"unknown option {truncate_line(option, 40)!r}; {did_you_mean(option, list(KEYS))}")
        try:
            tree.write(f"{self._at.path}cfg", request(**{KEYS[option]: value}))
        except (Disconnected, NotFound):
            raise
        except OllieError as error:
            raise Fault(str(error)) from None


def _select(id: str, name: str, current: str, offered: dict[str, str]) -> Json:
    options = [
        {"value": value, "name": value or "default"} | ({"description": about} if about else {})
        for value, about in (offered if current in offered else {current: ""} | offered).items()
    ]
    return {"id": id, "name": name, "type": "select", "currentValue": current, "options": options}


def modes(options: list[Json]) -> Json:
    """The same choice of profile, for editors that know no options."""
    offered = [
        {"id": each["value"], "name": each["name"], "description": each.get("description")}
        for each in options[0]["options"]
    ]
    return {"currentModeId": options[0]["currentValue"], "availableModes": offered}


_SLASHED = re.compile(r"(//?)(\w+)(?=\s|$)")


class Session:
    def __init__(self, at: AgentRef, feed: Feed, yolo: bool) -> None:
        self.at, self.feed, self._yolo = at, feed, yolo
        self._choices = Choices(at)
        self._options: list[Json] = []
        self._verbs: dict[str, help_file.Verb] = {}
        self.prompted = False

    def prepare(self, tree: NinePClient, replay: bool) -> Json:
        """What the editor is told of a session that it has opened."""
        self.at.hand_over(tree)
        self._verbs = help_file.of_agents(tree.read("help"))
        self.feed.catch_up(tree, replay)
        self._options = self._choices.options(tree)
        return {"modes": modes(self._options), "configOptions": self._options}

    def offer_commands(self) -> None:
        commands = [
            {"name": verb.name, "description": verb.help}
            | ({"input": {"hint": verb.arguments}} if verb.arguments else {})
            for verb in self._verbs.values()
            if verb.name != "kill"  # Not in a menu, where a slip would delete the conversation.
        ]
        self.feed.update("available_commands_update", availableCommands=commands)

    def choose(self, option: str, value: str) -> list[Json]:
        connect.demand(lambda tree: self._choices.choose(tree, option, value))
        connect.demand(self._show_settings)
        return self._options

    def prompt(self, text: str, images: list[str], cancelled: threading.Event) -> str:
        """The reason that it stopped."""
        self.prompted, self.feed.permissions.stopping = True, False
        if (slashed := _SLASHED.match(text)) and slashed[2] in self._verbs:
            text = text[1:]
            if slashed[1] == "/":
                self._command(text)
                return "cancelled" if cancelled.is_set() else "end_turn"
        turn, done = Turn(text, yolo=self._yolo, images=images), threading.Event()
        self.feed.own_prompts.append(text)
        background(self._stop_when, cancelled, done, turn.id)
        try:
            connect.demand(self._resume)
            outcome = connect.demand(partial(self._turn, turn))
        except NotFound:
            raise NotFound("this conversation has been deleted; begin a new one") from None
        except OllieError:
            if not cancelled.is_set():
                raise
        finally:
            was_cancelled = cancelled.is_set()
            done.set()
            cancelled.set()  # Lets the thread that waits for it end.
        self._review()
        if was_cancelled or outcome["status"] == "stopped":
            return "cancelled"
        if outcome["status"] == "done":
            return "max_tokens" if outcome["cut_off"] else "end_turn"
        if isinstance(parse_error(outcome["error"]), StepLimitError):
            return "max_turn_requests"
        raise Fault(outcome["error"], FAILED)

    def stop(self, prompt: str = "") -> None:
        """That prompt, or else whatever turn runs, such as one that a background process began."""
        connect.whenever(lambda tree: self.at.control(tree, f"stop {prompt}"))

    def _resume(self, tree: NinePClient) -> None:
        if self.at.value(tree, "state") == "paused":
            self.at.whole.control(tree, "resume")

    def _turn(self, turn: Turn, tree: NinePClient) -> Json:
        """The feed shows the blocks, and must have shown the last before the answer goes out."""
        last: Block = {}

        def note(block: Block) -> None:
            nonlocal last
            last = last if block.get("partial") else block

        outcome = turn.run(tree, self.at, note)
        if last:
            self.feed.reach(last["id"])
        return {**outcome, "cut_off": bool(last) and is_cut_off_notice(last)}

    def _stop_when(self, cancelled: threading.Event, done: threading.Event, id: str) -> None:
        cancelled.wait()
        while not done.is_set():
            try:
                self.stop(id)
                return
            except OllieError:
                done.wait(0.05)  # The prompt may still be on its way.

    def _command(self, line: str) -> None:
        with contextlib.closing(connect.connect()) as tree:  # Once only: a second `undo` is another one.
            answer = strip_ansi(tree.rdwr(f"{self.at.path}prompt", f"/{line}")).strip()
        shown = cards.fenced(answer, "diff" * (line.split()[0] == "diff")) if answer else "Done."
        self.feed.update("agent_message_chunk", content=cards.text(shown))
        self._review()

    def _review(self) -> None:
        """What a turn or a command may have changed, sent ahead of its answer."""
        with contextlib.suppress(OllieError), contextlib.closing(NinePClient()) as tree:
            self._show_settings(tree)
            self.feed.show_plan(tree)
            self.feed.permissions.reconcile(tree)
            stats = self.at.pairs(tree, "stats")
            if stats["window"].isdigit():
                cost = None if stats["cost"] == "unknown" else {"amount": float(stats["cost"]), "currency": "USD"}
                self.feed.update("usage_update", used=int(stats["ctxsz"]), size=int(stats["window"]), cost=cost)

    def _show_settings(self, tree: NinePClient) -> None:
        before, self._options = self._options, self._choices.options(tree)
        if (mode := self._options[0]["currentValue"]) != before[0]["currentValue"]:
            self.feed.update("current_mode_update", currentModeId=mode)
        if self._options != before:
            self.feed.update("config_option_update", configOptions=self._options)
