"""Tells the model the rules, and the skills and tools that suit a prompt, without changing what it has seen."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Sequence

import msgspec

from actors.agent.store import Ledger
from actors.agent.turn_config import Kit, Outfitter
from actors.backends.types import AssistantMessage, Message, UserMessage
from actors.journal import records
from actors.journal.context import CHARS_PER_TOKEN
from actors.skills import matching
from protocol.bus import Bus, handles
from protocol.config import embedding
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.messages import EMBEDDING, TOOLHOST, host_address
from protocol.messages.instructions import ListSkills, LoadSkill, ReadSkill, Rules, ScoreSimilarity, Skill
from protocol.messages.toolhost import Tool
from protocol.text import truncate_line
from protocol.wire import EnvelopeKind

# The words in which rules, skills and hints reach the model. There is no I/O here.


_OPENING = "<context>\n"
_RULES = "<rules>\nThese replace any earlier rules. Follow them; where two files differ, the later one wins.\n"
_NO_RULES = "<rules>\nThe earlier rules no longer apply.\n</rules>"
_CUT = "\n[Cut to fit your context. Read the file for the rest.]"
_CLOSING_TAG = re.compile(r"<(?=/context>)", re.IGNORECASE)


def joined(parts: Sequence[str]) -> str:
    text = "\n".join(filter(None, parts))
    return text and f"{_OPENING}{text}\n</context>"


def rules_news(files: Sequence[Rules], room: int, messages: Sequence[Message]) -> str:
    """The rules, unless they are the last that the model was given. They must come first in their block."""
    latest = (
        m.text for m in reversed(messages) if isinstance(m, UserMessage) and m.text.startswith(_OPENING + "<rules>")
    )
    last, wanted = next(latest, ""), _rules(files, room) or _NO_RULES
    given = last.startswith(wanted, len(_OPENING)) if last else wanted == _NO_RULES
    return "" if given else wanted


def _rules(files: Sequence[Rules], room: int) -> str:
    files = [file for file in files if file.text]
    most = _fair_share([len(file.text) for file in files], room)
    shown = "".join(
        f"<file path={_quoted(file.path)}>\n{_inert(file.text[:most])}{_CUT * (len(file.text) > most)}\n</file>\n"
        for file in files
    )
    return shown and f"{_RULES}{shown}</rules>"


def _fair_share(sizes: list[int], room: int) -> int:
    """The length to which the long ones must be cut for all to fit."""
    for count, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - count)):
            return share
        room -= size
    return max(sizes, default=0)


def skill_text(found: Skill, instructions: str, within_reach: bool) -> str:
    folder = f" folder={_quoted(os.path.dirname(found.path))}" * within_reach
    return f"<skill name={_quoted(found.name)}{folder}>\n{_inert(instructions)}\n</skill>"


def mention(found: Skill) -> str:
    return (
        f"<skill name={_quoted(found.name)}>\nToo long to include; skill_load gives it. "
        f"{_inert(truncate_line(found.description, 300))}\n</skill>"
    )


def hints(tools: Sequence[Tool]) -> str:
    return f"Tools that may help here: {', '.join(tool.name for tool in tools)}." if tools else ""


def is_known(text: str, messages: Sequence[Message]) -> bool:
    """Whether the model still has it, from an earlier prompt or from a tool."""
    return any(text in message.text for message in messages if not isinstance(message, AssistantMessage))


def _inert(text: str) -> str:
    """A file cannot end the block, and go on as if the owner spoke."""
    return _CLOSING_TAG.sub("&lt;", text)


def _quoted(text: str) -> str:
    return _inert(json.dumps(text, ensure_ascii=False))


# Shares of the window.
RULES = 0.2
SKILLS = 0.15
PATIENCE_SECONDS = 5


class Guide:
    def __init__(self, bus: Bus, ledger: Ledger, outfitter: Outfitter) -> None:
        self._bus, self._ledger, self._outfitter = bus, ledger, outfitter
        self._context = ledger.state.context

    async def introduce(self, kit: Kit, window: int, whole_window: int | None) -> None:
        """Put one block in front of the turn's prompt. Its record is written even if empty, to settle the matter."""
        for rules in kit.guidance.rules:
            if rules.error:
                await self._outfitter.warn(f"Rules: {rules.error}")
        advice = await self._advice(kit, int(window * SKILLS * CHARS_PER_TOKEN))
        text = joined([self._rules(kit, window), *advice])
        blocks = [self._ledger.block("context", text, name="guidance")] if text else []
        await self._ledger.commit(records.Guided(whole_window, _overhead(kit), blocks=blocks))

    async def remind(self, kit: Kit, window: int) -> None:
        """Within a turn, the rules may be compacted away, or the working directory may change."""
        if text := joined([self._rules(kit, window)]):
            await self._ledger.commit(records.Nudged(blocks=[self._ledger.block("context", text, name="guidance")]))

    @handles
    async def list_skills(self, request: ListSkills) -> list[Skill]:
        return (await self._outfitter.offer(await self._outfitter.brief(), guided=True)).instructions.effective_skills()

    @handles
    async def load_skill(self, request: LoadSkill) -> str:
        known, name = await self.list_skills(ListSkills()), request.name.strip().lower()
        fitting = [s for s in known if s.name.lower() == name] or [s for s in known if s.title.lower() == name]
        if not name or not fitting:
            raise OllieError(
                f"there is no skill {truncate_line(name, 64)!r}; {did_you_mean(name, [s.name for s in known])[:2000]}"
            )
        session = await self._outfitter.brief()
        return await self._read(fitting[0], session.remote, self._outfitter.yolo(session), session.tool_environment)

    def _rules(self, kit: Kit, window: int) -> str:
        return rules_news(kit.guidance.rules, int(window * RULES * CHARS_PER_TOKEN), self._context.messages)

    async def _advice(self, kit: Kit, room: int) -> list[str]:
        turn = self._ledger.state.turn
        if not turn or (queued := self._ledger.queued(turn.prompt.id)).sender.startswith("proc/"):
            return []
        prompt, settings = matching.request(queued.text), await self._settings()
        known, tools = [skill for skill in kit.guidance.effective_skills() if not skill.error], [*kit.tools.values()]
        scores = await self._compare(settings, prompt, [*map(matching.gist, known), *map(matching.gist, tools)])
        parts = []
        for skill in matching.skills(prompt, known, scores[: len(known)], settings.threshold):
            with contextlib.suppress(OllieError):  # It has been broken or removed this very moment.
                text = await self._read(skill, kit.remote, kit.caller.yolo, kit.caller.environment)
                if not is_known(text, self._context.messages):
                    parts.append(text if len(text) <= room else mention(skill))
                    room -= len(parts[-1])
        parts.append(hints(matching.hints(tools, scores[len(known) :], settings.threshold)))
        return [part for part in parts if part and not is_known(part, self._context.messages)]

    async def _settings(self) -> embedding.EmbeddingConfig:
        try:
            return embedding.load()
        except ConfigError as error:
            await self._outfitter.warn(f"Skills are matched with the default settings: {error}")
            return embedding.EmbeddingConfig()

    async def _compare(self, settings: embedding.EmbeddingConfig, prompt: str, texts: list[str]) -> list[float]:
        folder = settings.folder
        if folder and (settings.model != embedding.MODEL or os.path.isdir(folder)):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    return await self._bus.ask(EMBEDDING, ScoreSimilarity(folder, prompt, texts), EnvelopeKind.ASK_ONCE)
            except (OllieError, TimeoutError) as error:
                cause = str(error) or f"the model did not answer within {PATIENCE_SECONDS} s"
                await self._outfitter.warn(f"Skills are matched by keywords for now: {cause}")
        return matching.compare(prompt, texts)

    async def _read(self, skill: Skill, remote: str, yolo: bool, environment: dict[str, str]) -> str:
        if skill.in_project:
            workspace = self._ledger.state.settings.workspace
            request = ReadSkill(path=skill.path, workspace=workspace, yolo=yolo, environment=environment)
            text = await self._bus.ask(host_address(remote), request)
        else:
            text = await self._bus.ask(TOOLHOST, ReadSkill(skill.path))
        return skill_text(skill, text, within_reach=skill.in_project or not remote)


def _overhead(kit: Kit) -> int:
    tools = msgspec.json.encode([(tool.name, tool.description, tool.args) for tool in kit.tools.values()])
    return int((len(kit.system.encode()) + len(tools)) / CHARS_PER_TOKEN)
