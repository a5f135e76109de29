"""Runs the verbs of the agent's `ctl` file, such as `/model`, `/compact` and `/undo`."""

from gateway9p.client.help_file import CHOICE_FILES
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor, MenuItem
from gateway9p.frontends.chat.name_lists import NameLists
from gateway9p.frontends.chat.scrollback import Scrollback
from protocol.text import parse_rows, truncate_line


class VerbRunner:
    """Sends a verb to the agent and prints the answer. It first asks for a missing name, or for a confirmation."""

    def __init__(self, current: CurrentAgent, scrollback: Scrollback, editor: DraftEditor, names: NameLists) -> None:
        self._current = current
        self._scrollback = scrollback
        self._editor = editor
        self._names = names

    async def run(self, verb: str, argument: str) -> None:
        """Run one verb, unless the user backs out."""
        if verb in CHOICE_FILES and not argument:
            argument = await self._ask_for_name(verb)
            if not argument:
                return
        if verb == "kill" and not await self._confirm_kill():
            return

        line = " ".join([verb, *argument.splitlines()])  # A `ctl` file would take each line as a command.
        self._scrollback.print_notice(f"/{truncate_line(line, 70)}")
        answer = await self._current.agent.control(line)

        # New conversations keep the choice of backend and model.
        if verb == "backend":
            self._current.settings.pop("model", None)
        if verb in ("backend", "model"):
            self._current.settings[verb] = argument
        self._print_answer(argument, answer)

    async def _ask_for_name(self, verb: str) -> str:
        await self._current.agent.open()
        value = self._current.agent.cfg.get(verb)
        title = f"/{verb} (now {value})" if value else f"/{verb}"
        choices = await self._names.fetch(verb)
        return await self._editor.ask(title, choices) or ""

    async def _confirm_kill(self) -> bool:
        choices = [MenuItem("no", "keep it"), MenuItem("yes", "delete it for good")]
        return await self._editor.ask("Delete this agent and its conversation?", choices) == "yes"

    def _print_answer(self, argument: str, answer: str) -> None:
        scrollback = self._scrollback
        rows = parse_rows(answer)
        if rows and all(len(row) > 1 for row in rows):
            scrollback.print_table(rows)
        elif answer.strip() not in ("", argument) and scrollback.transcript.register_notice("answer", answer):
            scrollback.print_notice(answer)
