"""Leads from no backend to one that answers. A key is held in memory, and never written."""

import importlib.util
import os
import re
import sys
from fnmatch import fnmatch
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gateway9p.client import aio, backends_file, connect
from gateway9p.frontends.chat.editor import Choice
from gateway9p.frontends.chat.lines import GREEN, RED, YELLOW
from protocol.config import backends, profiles
from protocol.config.providers import PROVIDERS, Provider, default_url
from protocol.errors import ConfigError, OllieError

if TYPE_CHECKING:
    from gateway9p.frontends.chat.app import Chat

ELSEWHERE = "another server"
_NOTES = {
    "copilot": "sign in to GitHub with a code",
    "kiro": "uses the Kiro CLI's sign-in",
    "embedded": "runs on this machine's processor; downloads 2.5 GB",
}


def _note(provider: Provider) -> str:
    if provider.key_env:
        return f"with the key in ${provider.key_env}" if os.environ.get(provider.key_env) else "with an API key"
    return _NOTES.get(provider.name, f"your own, at {default_url(provider, dict(os.environ))}")


class Setup:
    def __init__(self, chat: "Chat") -> None:
        self._chat = chat

    async def ensure(self) -> bool:
        """Whether a prompt now has somewhere to go. It also fills in the status line of a chat with no agent."""
        agent = self._chat.agent
        if connect.foreign():  # That service has a configuration of its own.
            return True
        try:
            profile = profiles.load(agent.cfg.get("agent", "default"))
            name = agent.cfg.get("backend") or profile.backend
            backend = await aio.in_thread(lambda: backends.choose(name, dict(os.environ)))
        except ConfigError as error:
            self._chat.say(str(error), RED, "✗ ")
            return False
        agent.cfg = {"backend": backend.name, "model": profile.model or backend.model} | agent.cfg
        wanted = "backend" in self._chat.settings or profile.backend or agent.stats.get("turns", "0") != "0"
        if backend.api == "embedded" and not (wanted or backends.is_configured()):
            return await self.choose("Ollie needs a model, and found no API key and no Ollama. Which will you use?")
        return await self._has_key(backend.key_env)

    async def choose(self, title: str) -> bool:
        chat = self._chat
        own = [each for each in backends.available({}) if backends.is_configured() and each.name not in PROVIDERS]
        choices = [Choice(each.name, each.url) for each in own]
        choices += [Choice(name, _note(provider)) for name, provider in PROVIDERS.items()]
        choices.append(Choice(ELSEWHERE, "any that speaks OpenAI's API, by its address"))
        present = chat.agent.cfg if chat.transcript.last else chat.settings
        before = {key: present.get(key, "") for key in ("backend", "model")}
        while name := await chat.editor.ask(title, choices):
            try:
                if await (self._try_address() if name == ELSEWHERE else self._try(name)):
                    return True
            except OllieError as error:
                chat.say(str(error), RED, "✗ ")
            if chat.agent.at.agent:
                await chat.agent.configure(**before)
        chat.say("No backend was chosen. /setup asks again.")
        return False

    async def _has_key(self, variable: str) -> bool:
        if not variable or os.environ.get(variable, "").strip():
            return True
        title = f"${variable} is not set. Paste the key, for this chat alone."
        return self._hold(variable, await self._chat.editor.ask(title, secret=True))

    def _hold(self, variable: str, key: str | None) -> bool:
        if not (key and key.isprintable()):
            return False
        os.environ[variable] = key
        self._chat.say(f"Ollie stores no key. Export {variable} from your shell to be asked no more.", YELLOW)
        return True

    async def _try_address(self) -> bool:
        if not (url := await self._chat.editor.ask("Its address, such as http://127.0.0.1:8080/v1")):
            return False
        url = url if "://" in url else f"http://{url}"
        try:
            name = re.sub(r"[^\w.-]", "-", urlsplit(url).netloc.rpartition("@")[2]) or "server"
        except ValueError:
            name = "server"
        if (key := await self._chat.editor.ask("Its key, or nothing if it needs none", secret=True)) is None:
            return False
        # A variable for each server, so that none is sent another's key.
        variable = "OLLIE_KEY_" + re.sub("[^A-Z0-9]", "_", name.upper()) if key else ""
        existed, before, works = os.path.lexists(backends.path()), [""], False

        def add(text: str) -> str:
            before[0] = text
            text += "" if f"[{name}]" in text else f"\n[{name}]\n"
            return _with(text, name, url=url, key_env=variable)

        backends_file.rewrite(add)
        try:
            self._hold(variable, key)
            works = await self._try(name)
        finally:
            if not works and existed:
                backends_file.rewrite(lambda _: before[0])
            elif not works:
                os.unlink(backends.path())
        return works

    async def _try(self, name: str) -> bool:
        chat, backend = self._chat, backends.choose(name, dict(os.environ))
        if backend.api == "embedded" and not importlib.util.find_spec("xllamacpp"):
            raise OllieError("the embedded model needs Ollie's `local` extra; install Ollie again as '.[local]'")
        had_key = bool(os.environ.get(backend.key_env))
        if not await self._has_key(backend.key_env):
            return False
        login = sys.executable, "-I", "-m", "actors.backends.login", "in", name
        if backend.api == "copilot" and await chat.screen.lend(*login):
            return False
        try:
            await chat.agent.configure(backend=name)
            offered = await chat.completion.names("model")
        except OllieError:
            if not had_key:
                os.environ.pop(backend.key_env, None)  # It may be the key that is wrong, so ask again.
            raise
        if not offered:
            cure = "get one that calls tools, as with `ollama pull qwen3`" if backend.api == "ollama" else "load one"
            raise OllieError(f"{name} answers, but has no model; {cure}")
        usual = PROVIDERS[backend.provider].models if backend.provider else ()
        offered.sort(key=lambda each: [*(fnmatch(each.value, pattern) for pattern in usual), True].index(True))
        if not (model := await chat.editor.ask(f"{name} answers. Which model?", offered)):
            return False
        await chat.agent.configure(model=model)
        self._save(name, model)
        chat.settings |= {"backend": name, "model": model}
        chat.say(f"{name} with {model} is now the default, in {backends.path()}.", GREEN, "✓ ")
        return True

    def _save(self, name: str, model: str) -> None:
        others = [each.name for each in backends.available({}) if backends.is_configured() and each.name != name]

        def change(text: str) -> str:
            for other in others[:1]:  # The present default.
                text = _with(text, other, default="")
            return _with(text, name, model=model, default="true")

        backends_file.rewrite(change)


def _with(text: str, section: str, **settings: str) -> str:
    for key, value in settings.items():
        text = backends.with_setting(backends.path(), text, section, key, value)
    return text
