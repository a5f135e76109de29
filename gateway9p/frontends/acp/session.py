"""One conversation that an editor has open: its prompts, its slash commands and its settings."""

import contextlib
import re
import threading
from functools import partial

from gateway9p.client import connect, help_file
from gateway9p.client.conversation import TurnRequest
from gateway9p.client.follow import BlockDict, OutcomeDict
from gateway9p.client.ninep import NinePClient, OutputLimitError, StepLimitError, parse_error
from gateway9p.client.questions import QuestionRow
from gateway9p.client.refs import AgentRef
from gateway9p.frontends.acp import render
from gateway9p.frontends.acp.rpc import INTERNAL_ERROR, AcpError, Json, start_thread
from gateway9p.frontends.acp.settings import ConfigOptions, current_mode, mode_state
from gateway9p.frontends.acp.updates import UpdateSender
from protocol.errors import NotFound, OllieError
from protocol.text import strip_ansi

_SLASH_COMMAND = re.compile(r"(?P<slashes>//?)(?P<verb>\w+)(?=\s|$)")
"""`/verb` is a command. `//verb` is an escape, and stands for the text `/verb`."""
_STOP_RETRY_SECONDS = 0.05


class _QuestionShown(Exception):
    """The turn waits for an answer, which the editor can send only once its prompt has had a response."""

    def __init__(self, question_id: str) -> None:
        self.question_id = question_id


class AcpSession:
    """An ACP session, which is an Ollie session together with its oldest agent."""

    def __init__(self, agent: AgentRef, updates: UpdateSender, yolo: bool) -> None:
        self.agent = agent
        self.updates = updates
        self.was_prompted = False
        self._yolo = yolo
        self._config = ConfigOptions(agent)
        self._options: list[Json] = []
        """The config options as the editor last saw them."""
        self._verbs: dict[str, help_file.VerbHelp] = {}
        self._asking_turns: dict[str, TurnRequest] = {}
        """This editor's turn that waits for an answer, by the question's id."""

    def open(self, tree: NinePClient, replay: bool) -> Json:
        """Load the session's state, and return the fields for the response that opens it. This is idempotent."""
        self.agent.send_environment(tree)
        self._verbs = help_file.parse_agent_verbs(tree.read("help"))
        self.updates.load_history(tree, replay)
        self._options = self._config.read(tree)
        return {"modes": mode_state(self._options), "configOptions": self._options}

    def send_commands(self) -> None:
        """Offer the agent's ctl verbs to the editor as slash commands."""
        commands = []
        for verb in self._verbs.values():
            if verb.name == "kill":
                continue  # In a menu, one slip would delete the conversation.
            command = {"name": verb.name, "description": verb.help}
            if verb.arguments:
                command["input"] = {"hint": verb.arguments}
            commands.append(command)
        self.updates.send("available_commands_update", availableCommands=commands)

    def set_option(self, option: str, value: str) -> list[Json]:
        """Change a config option, and return all the options."""
        connect.call_now(lambda tree: self._config.set(tree, option, value))
        connect.call_now(self._send_changed_options)
        return self._options

    def prompt(self, text: str, images: list[str], cancelled: threading.Event) -> str:
        """Run a prompt or a slash command to its end, and return ACP's stop reason. Setting `cancelled` stops it."""
        self.was_prompted = True
        self.updates.permissions.stopping = False

        command = _SLASH_COMMAND.match(text)
        if command and command["verb"] in self._verbs:
            if command["slashes"] == "/":
                self._run_command(command["verb"], text)
                return "cancelled" if cancelled.is_set() else "end_turn"
            text = text.removeprefix("/")
        if question := self.updates.questions.shown:
            return self._answer(question, text, images, cancelled)
        self.updates.own_prompts.append(text)
        return self._run_turn(TurnRequest(text, yolo=self._yolo, images=images), cancelled)

    def stop(self, prompt_id: str = "") -> None:
        """Stop that prompt's turn, or else whichever turn is running, such as one that a background process began."""
        connect.call_when_up(lambda tree: self.agent.control(tree, f"stop {prompt_id}"))

    def _run_command(self, verb: str, line: str) -> None:
        # This is not retried after a lost connection: a second `undo` would take back a second turn.
        with contextlib.closing(connect.connect()) as tree:
            answer = strip_ansi(tree.rdwr(f"{self.agent.path}prompt", line)).strip()
        language = "diff" if verb == "diff" else ""
        markdown = render.fence(answer, language) if answer else "Done."
        self.updates.send("agent_message_chunk", content=render.text_content(markdown))
        self._send_changed_state()

    def _answer(self, question: QuestionRow, text: str, images: list[str], cancelled: threading.Event) -> str:
        """Answer a question. If this editor began its turn, follow that to its end."""
        if images:
            raise AcpError("an answer takes no images; send text, or /stop to end the turn that asks")
        with contextlib.closing(connect.connect()) as tree:
            try:
                question.answer(tree, text)
            finally:
                self.updates.questions.reconcile(tree)
            self._resume_if_paused(tree)
        if turn := self._asking_turns.pop(question.id, None):
            self.updates.is_own_turn = True
            return self._run_turn(turn, cancelled)
        return "end_turn"

    def _run_turn(self, turn: TurnRequest, cancelled: threading.Event) -> str:
        finished = threading.Event()
        start_thread(self._stop_on_cancel, cancelled, finished, turn.id)
        try:
            connect.call_now(self._resume_if_paused)
            outcome = connect.call_now(partial(self._follow_turn, turn, cancelled))
        except _QuestionShown as shown:
            self._asking_turns = {shown.question_id: turn}
            self.updates.is_own_turn = False
            return "end_turn"
        except NotFound:
            raise NotFound("this conversation has been deleted; begin a new one") from None
        except OllieError:
            if not cancelled.is_set():
                raise
        finally:
            was_cancelled = cancelled.is_set()
            finished.set()
            cancelled.set()  # This wakes the thread of `_stop_on_cancel`, so that it ends.

        self._send_changed_state()
        if was_cancelled:
            return "cancelled"
        if outcome.get("refused"):
            self.updates.send_notice("error", outcome["error"])  # A stop reason has no room for the category.
            return "refusal"
        return _stop_reason(outcome)

    def _resume_if_paused(self, tree: NinePClient) -> None:
        if self.agent.read_value(tree, "state") == "paused":
            self.agent.session_ref.control(tree, "resume")

    def _follow_turn(self, turn: TurnRequest, cancelled: threading.Event, tree: NinePClient) -> OutcomeDict:
        """Return the turn's outcome, or raise `_QuestionShown`.

        The `UpdateSender` sends the blocks, and must have sent the last one before the response goes out.
        """
        last_block: BlockDict | None = None

        def remember(block: BlockDict) -> None:
            nonlocal last_block
            if not block.get("partial"):
                last_block = block
            if block["role"] == "question":
                self.updates.wait_until_sent(block["id"])
                if (question := self.updates.questions.shown) and not cancelled.is_set():
                    raise _QuestionShown(question.id)

        outcome = turn.run(tree, self.agent, remember)
        if last_block is not None:
            self.updates.wait_until_sent(last_block["id"])
        return outcome

    def _stop_on_cancel(self, cancelled: threading.Event, finished: threading.Event, prompt_id: str) -> None:
        cancelled.wait()
        while not finished.is_set():
            try:
                self.stop(prompt_id)
                return
            except OllieError:
                finished.wait(_STOP_RETRY_SECONDS)  # The prompt may still be on its way to the agent.

    def _send_changed_state(self) -> None:
        """Send whatever a turn or a command may have changed, ahead of the response to it."""
        with contextlib.suppress(OllieError), contextlib.closing(NinePClient()) as tree:
            self._send_changed_options(tree)
            self.updates.send_plan(tree)
            self.updates.permissions.reconcile(tree)
            self._send_usage(tree)

    def _send_changed_options(self, tree: NinePClient) -> None:
        previous = self._options
        self._options = self._config.read(tree)
        mode = current_mode(self._options)
        if mode != current_mode(previous):
            self.updates.send("current_mode_update", currentModeId=mode)
        if self._options != previous:
            self.updates.send("config_option_update", configOptions=self._options)

    def _send_usage(self, tree: NinePClient) -> None:
        stats = self.agent.read_pairs(tree, "stats")
        if stats["window"].isdigit():
            cost = None if stats["cost"] == "unknown" else {"amount": float(stats["cost"]), "currency": "USD"}
            self.updates.send("usage_update", used=int(stats["ctxsz"]), size=int(stats["window"]), cost=cost)


def _stop_reason(outcome: OutcomeDict) -> str:
    """Return ACP's stop reason for an outcome, or raise `AcpError` for a failure that has none."""
    if outcome["status"] == "stopped":
        return "cancelled"
    if outcome["status"] == "done":
        return "end_turn"
    error = parse_error(outcome["error"])
    if isinstance(error, OutputLimitError):
        return "max_tokens"
    if isinstance(error, StepLimitError):
        return "max_turn_requests"
    raise AcpError(outcome["error"], INTERNAL_ERROR)
