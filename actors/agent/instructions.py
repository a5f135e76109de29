"""Gives the model its instructions: the rules, where it is, and the skills and tools that suit a prompt.

They go into `<context>` blocks at the end of the conversation, and not into the system prompt. So what the model has
already seen never changes, and the provider's cache stays valid.
"""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from actors.agent import environment
from actors.agent.blocks import new_block
from actors.agent.store import AgentStore
from actors.agent.tool_offer import ToolOffer
from actors.agent.turn_config import TurnConfig, TurnConfigLoader
from actors.backends.types import AssistantMessage, Message, UserMessage
from actors.journal import records
from actors.journal.context import CHARS_PER_TOKEN
from actors.journal.state import PROC_SENDER
from actors.skills import matching
from protocol.blocks import Block
from protocol.bus import Bus, handles
from protocol.config import bypass, embedding
from protocol.config.profiles import LOADER_TOOL
from protocol.errors import ConfigError, OllieError, did_you_mean
from protocol.messages import EMBEDDING, TOOLHOST, host_address, session_address
from protocol.messages.instructions import (
    ListSkills,
    LoadSkill,
    ReadSkill,
    Rules,
    ScoreSimilarity,
    Skill,
    Survey,
    SurveyWorkspace,
)
from protocol.messages.session import ReadPolicy
from protocol.messages.toolhost import Tool
from protocol.text import truncate_line
from protocol.wire import EnvelopeKind

# These are shares of the usable window.
_RULES_SHARE = 0.2
_SKILLS_SHARE = 0.15

_EMBEDDING_TIMEOUT_SECONDS = 5

_CONTEXT_START = "<context>\n"
_RESERVED_TAG = re.compile(r"<(?=/context>|environment>)", re.IGNORECASE)
_RULES_START = "<rules>\nThese replace any earlier rules. Follow them; where two files differ, the later one wins.\n"
_NO_RULES = "<rules>\nThe earlier rules no longer apply.\n</rules>"
_RULES_CUT_NOTE = "\n[Cut to fit your context. Read the file for the rest.]"


class _Scores(NamedTuple):
    """Each text's similarity to a prompt, and the margin that a tool hint needs with that way of scoring."""

    values: list[float]
    hint_margin: float


class InstructionInjector:
    """Adds instructions to an agent's context, and answers requests for its skills."""

    def __init__(self, bus: Bus, store: AgentStore, config_loader: TurnConfigLoader) -> None:
        self._bus = bus
        self._store = store
        self._state = store.state
        self._config_loader = config_loader

    async def add_to_prompt(self, config: TurnConfig, usable_window: int, model_window: int | None) -> None:
        """Put changed rules and surroundings, matching skills and a tool hint in front of the turn's prompt.

        The record is written even if there is nothing to add, so that this is done only once in a turn.
        """
        for rules in config.instructions.rules:
            if rules.error:
                await self._config_loader.warn_once(f"Rules: {rules.error}")

        max_skill_chars = int(usable_window * _SKILLS_SHARE * CHARS_PER_TOKEN)
        surroundings, suggestions = await asyncio.gather(
            self._changed_environment(config, usable_window), self._suggest_skills_and_tools(config, max_skill_chars)
        )
        blocks = self._build_blocks([self._changed_rules(config, usable_window), surroundings, *suggestions])
        record = records.InstructionsAdded(
            window=model_window,
            overhead=_estimate_overhead(config),
            irrelevant_tools=config.irrelevant_tools if self._state.irrelevant_tools is None else None,
            blocks=blocks,
        )
        await self._store.write_retrying(record)

    async def refresh_rules(self, config: TurnConfig, usable_window: int) -> None:
        """Give the rules and the environment again within a turn, after a compaction or a change of directory."""
        surroundings = ""
        directory = environment.format_directory(config.caller.workspace.cwd)
        if not environment.is_given(directory, self._state.context.messages):
            surroundings = await self._changed_environment(config, usable_window)
        if blocks := self._build_blocks([self._changed_rules(config, usable_window), surroundings]):
            await self._store.write_retrying(records.ModelNotified(blocks=blocks))

    @handles
    async def list_skills(self, request: ListSkills) -> list[Skill]:
        """List the owner's and the project's skills."""
        session = await self._config_loader.fetch_environment()
        tool_list = await self._config_loader.fetch_tools(session, with_instructions=True)
        return tool_list.instructions.effective_skills()

    @handles
    async def load_skill(self, request: LoadSkill) -> str:
        """Return a skill as the model would be shown it. It is found by its name, or else by its title."""
        skills = await self.list_skills(ListSkills())
        name = request.name.strip().lower()
        matches = [skill for skill in skills if skill.name.lower() == name]
        matches += [skill for skill in skills if skill.title.lower() == name]
        if not name or not matches:
            suggestion = did_you_mean(name, [skill.name for skill in skills])[:2000]
            raise OllieError(f"there is no skill {truncate_line(name, 64)!r}; {suggestion}")

        session = await self._config_loader.fetch_environment()
        yolo = self._config_loader.is_yolo(session)
        return await self._read_skill(matches[0], session.remote, yolo, session.tool_environment)

    def _build_blocks(self, parts: Sequence[str]) -> list[Block]:
        """Return one block with these parts, or no block if all are empty."""
        text = wrap_context(parts)
        return [new_block(self._state, "context", text, name="guidance")] if text else []

    def _changed_rules(self, config: TurnConfig, usable_window: int) -> str:
        max_chars = int(usable_window * _RULES_SHARE * CHARS_PER_TOKEN)
        return format_changed_rules(config.instructions.rules, max_chars, self._state.context.messages)

    async def _changed_environment(self, config: TurnConfig, usable_window: int) -> str:
        """Return the `<environment>` element, or "" if the model has one with the same heading."""
        caller = config.caller
        heading = environment.format_heading(caller.workspace.cwd, await self._find_bypass_chance(config))
        if environment.is_given(heading, self._state.context.messages):
            return ""
        survey = Survey()
        if config.tools:  # An agent without any is not meant to see the files.
            request = SurveyWorkspace(
                session=caller.session, workspace=caller.workspace, yolo=caller.yolo, environment=caller.environment
            )
            with contextlib.suppress(OllieError):  # If the tool host is out of reach, the first call will say so.
                survey = await self._bus.ask(host_address(config.remote), request)
        return environment.format_element(heading, survey, usable_window)

    async def _find_bypass_chance(self, config: TurnConfig) -> environment.BypassChance:
        if config.caller.yolo:
            return "yolo"
        if config.caller.read_only:
            return "read-only"
        if not (self._state.turn and self._state.turn.unattended):
            return "owner"
        session_policy = await self._bus.ask(session_address(self._store.session_id), ReadPolicy())
        with contextlib.suppress(ConfigError):  # No policy applies while one is broken.
            if bypass.load().allow + bypass.parse("the session's policy", session_policy).allow:
                return "policy"
        return "nobody"

    async def _suggest_skills_and_tools(self, config: TurnConfig, max_chars: int) -> list[str]:
        """Return the skills and the tool hint that match the turn's prompt, and that the model does not have yet."""
        turn = self._state.turn
        if not turn:
            return []
        prompt = self._store.read_prompt(turn.prompt.id)
        if prompt.sender.startswith(PROC_SENDER):
            return []  # The output of a background process is not a task.

        query = matching.prompt_excerpt(prompt.text)
        embedding_config = await self._load_embedding_config()
        skills = [skill for skill in config.instructions.effective_skills() if not skill.error]
        tools = [tool for tool in (*config.offer.offered, *config.offer.on_demand) if tool.name != LOADER_TOOL]
        scores = await self._score(
            embedding_config, query, [*map(matching.describe, skills), *map(matching.describe, tools)]
        )
        skill_scores = scores.values[: len(skills)]
        tool_scores = scores.values[len(skills) :]

        parts = []
        chars_left = max_chars
        for skill in matching.select_skills(query, skills, skill_scores, embedding_config.threshold):
            with contextlib.suppress(OllieError):  # It was broken or removed after it was listed.
                text = await self._read_skill(skill, config.remote, config.caller.yolo, config.caller.environment)
                if not self._is_in_context(text):
                    part = text if len(text) <= chars_left else _format_skill_stub(skill)
                    parts.append(part)
                    chars_left -= len(part)
        if tool := matching.select_tool_hint(tools, tool_scores, embedding_config.threshold + scores.hint_margin):
            parts.append(_format_tool_hint(tool, config.offer))
        return [part for part in parts if not self._is_in_context(part)]

    async def _load_embedding_config(self) -> embedding.EmbeddingConfig:
        try:
            return embedding.load()
        except ConfigError as error:
            await self._config_loader.warn_once(f"Skills are matched with the default settings: {error}")
            return embedding.EmbeddingConfig()

    async def _score(self, config: embedding.EmbeddingConfig, query: str, texts: list[str]) -> _Scores:
        """Score each text's similarity to the query: with the embedding model if there is one, else by keywords."""
        folder = config.folder
        # The default model is optional. One that the owner named is tried even if missing, so that they get a warning.
        if folder and (config.model != embedding.MODEL or os.path.isdir(folder)):
            try:
                async with asyncio.timeout(_EMBEDDING_TIMEOUT_SECONDS):
                    request = ScoreSimilarity(folder, query, texts)
                    cosines = await self._bus.ask(EMBEDDING, request, EnvelopeKind.ASK_ONCE)
                return _Scores(cosines, matching.HINT_MARGIN_BY_MEANING)
            except (OllieError, TimeoutError) as error:
                cause = str(error) or f"the model did not answer within {_EMBEDDING_TIMEOUT_SECONDS} s"
                await self._config_loader.warn_once(f"Skills are matched by keywords for now: {cause}")
        return _Scores(matching.score_by_keywords(query, texts), matching.HINT_MARGIN_BY_KEYWORDS)

    async def _read_skill(self, skill: Skill, remote: str, yolo: bool, environment: dict[str, str]) -> str:
        """Fetch a skill from the tool host of the machine that has it, and format it for the model."""
        if skill.in_project:
            workspace = self._state.settings.workspace
            request = ReadSkill(path=skill.path, workspace=workspace, yolo=yolo, environment=environment)
            text = await self._bus.ask(host_address(remote), request)
        else:
            text = await self._bus.ask(TOOLHOST, ReadSkill(skill.path))
        # In a remote session, tools cannot reach the folder of one of the owner's skills.
        return _format_skill(skill, text, with_folder=skill.in_project or not remote)

    def _is_in_context(self, text: str) -> bool:
        """Return whether the model still has this text, from an earlier prompt or from a tool."""
        messages = self._state.context.messages
        return any(text in message.text for message in messages if not isinstance(message, AssistantMessage))


def wrap_context(parts: Sequence[str]) -> str:
    """Join the parts that are not empty into one `<context>` element, or return "" if there are none."""
    text = "\n".join(part for part in parts if part)
    return f"{_CONTEXT_START}{text}\n</context>" if text else ""


def format_changed_rules(files: Sequence[Rules], max_chars: int, messages: Sequence[Message]) -> str:
    """Return the `<rules>` element, or "" if it is the same as the last one in `messages`.

    It must be the first part of its `<context>`, since that is where this function looks for it later.
    """
    rules = _format_rules(files, max_chars)
    for message in reversed(messages):
        if isinstance(message, UserMessage) and message.text.startswith(_CONTEXT_START + "<rules>"):
            rules = rules or _NO_RULES
            is_unchanged = message.text.startswith(rules, len(_CONTEXT_START))
            return "" if is_unchanged else rules
    return rules


def _format_rules(files: Sequence[Rules], max_chars: int) -> str:
    files = [file for file in files if file.text]
    if not files:
        return ""
    max_file_chars = _fair_share([len(file.text) for file in files], max_chars)
    elements = []
    for file in files:
        text = _escape_tags(file.text[:max_file_chars])
        if len(file.text) > max_file_chars:
            text += _RULES_CUT_NOTE
        elements.append(f"<file path={_quote(file.path)}>\n{text}\n</file>\n")
    return f"{_RULES_START}{''.join(elements)}</rules>"


def _fair_share(sizes: list[int], total: int) -> int:
    """Return the length to which the longest texts must be cut, for all of them to fit in `total`."""
    for index, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - index)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0)


def _format_skill(skill: Skill, text: str, with_folder: bool) -> str:
    folder = f" folder={_quote(os.path.dirname(skill.path))}" if with_folder else ""
    return f"<skill name={_quote(skill.name)}{folder}>\n{_escape_tags(text)}\n</skill>"


def _format_skill_stub(skill: Skill) -> str:
    """Return what stands in for a skill that is too long to include."""
    description = _escape_tags(truncate_line(skill.description, 300))
    return f"<skill name={_quote(skill.name)}>\nToo long to include; skill_load gives it. {description}\n</skill>"


def _format_tool_hint(tool: Tool, offer: ToolOffer) -> str:
    how_to_get = f", which {LOADER_TOOL} gives you" if tool in offer.on_demand else ""
    return f"A tool that may help here: {tool.name}{how_to_get}."


def _escape_tags(text: str) -> str:
    """Escape `</context>`, so that a file cannot close the element and go on as if the owner spoke.

    `<environment>` is escaped too, or it would pass for Ollie's own.
    """
    return _RESERVED_TAG.sub("&lt;", text)


def _quote(text: str) -> str:
    return _escape_tags(json.dumps(text, ensure_ascii=False))


def _estimate_overhead(config: TurnConfig) -> int:
    """Estimate how many tokens the system prompt and the tool definitions add to each request."""
    tools = msgspec.json.encode([(tool.name, tool.description, tool.args) for tool in config.offer.offered])
    return int((len(config.system_prompt.encode()) + len(tools)) / CHARS_PER_TOKEN)
