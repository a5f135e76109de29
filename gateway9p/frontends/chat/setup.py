"""The dialogue that leads from no backend to one that answers, on a first run and for `/setup`.

An API key that the user pastes is held in this process's environment, and is never written to disk.
"""

import importlib.util
import os
import re
import sys
from urllib.parse import urlsplit

from gateway9p.client import aio, backends_file, connect
from gateway9p.frontends.chat.current_agent import CurrentAgent
from gateway9p.frontends.chat.editor import DraftEditor, MenuItem
from gateway9p.frontends.chat.lines import GREEN, YELLOW
from gateway9p.frontends.chat.name_lists import NameLists
from gateway9p.frontends.chat.screen import ChatScreen
from gateway9p.frontends.chat.scrollback import Scrollback
from protocol.config import backends, profiles
from protocol.config.providers import PROVIDERS, Provider, default_url, rank_model, warning_for
from protocol.errors import ConfigError, OllieError

_OTHER_SERVER = "another server"
_PROVIDER_NOTES = {
    "copilot": "with your own GitHub token, or the GitHub CLI's",
    "kiro": "uses the Kiro CLI's sign-in; its terms exclude outside clients",
    "embedded": "runs on this machine's processor; downloads 2.5 GB",
}


class BackendSetup:
    """Checks that the agent has a usable backend, and lets the user choose one."""

    def __init__(
        self,
        *,
        current: CurrentAgent,
        editor: DraftEditor,
        screen: ChatScreen,
        scrollback: Scrollback,
        names: NameLists,
    ) -> None:
        self._current = current
        self._editor = editor
        self._screen = screen
        self._scrollback = scrollback
        self._names = names

    async def find_backend(self) -> bool:
        """Return whether a prompt has a backend to go to, after asking for a backend or a key if one is missing."""
        agent = self._current.agent
        if connect.is_foreign_service():  # That service has a configuration of its own.
            return True
        try:
            profile = profiles.load(agent.cfg.get("agent", "default"))
            name = agent.cfg.get("backend") or profile.backend
            backend = await aio.run_in_thread(lambda: backends.choose(name, dict(os.environ)))
        except ConfigError as error:
            self._scrollback.print_error(error)
            return False

        # This fills in the status line of a chat whose agent does not exist yet.
        agent.cfg = {"backend": backend.name, "model": profile.model or backend.model} | agent.cfg

        # The embedded model is the last resort, and a large download, so the user has to choose it.
        was_chosen = "backend" in self._current.settings or profile.backend or agent.stats.get("turns", "0") != "0"
        if backend.api == "embedded" and not was_chosen and not backends.is_configured():
            return await self.choose("Ollie needs a model, and found no API key and no Ollama. Which will you use?")
        return await self._ensure_key(backend.key_env)

    async def choose(self, title: str) -> bool:
        """Offer the backends until one works, and make that the default. Return False if the user gives up."""
        choices = _backend_items()
        has_history = bool(self._scrollback.transcript.last_block_id)
        settings = self._current.agent.cfg if has_history else self._current.settings
        previous = {key: settings.get(key, "") for key in ("backend", "model")}

        while name := await self._editor.ask(title, choices):
            try:
                if name == _OTHER_SERVER:
                    works = await self._try_new_server()
                else:
                    works = await self._try_backend(name)
                if works:
                    return True
            except OllieError as error:
                self._scrollback.print_error(error)
            if self._current.agent.ref.agent:
                await self._current.agent.configure(**previous)

        self._scrollback.print_notice("No backend was chosen. /setup asks again.")
        return False

    async def _ensure_key(self, variable: str) -> bool:
        """Ask for the API key if its variable is not set. Return whether the backend now has what it needs."""
        if not variable or os.environ.get(variable, "").strip():
            return True
        key = await self._editor.ask(f"${variable} is not set. Paste the key, for this chat alone.", secret=True)
        return self._set_key(variable, key)

    def _set_key(self, variable: str, key: str | None) -> bool:
        if not key or not key.isprintable():
            return False
        os.environ[variable] = key
        notice = f"Ollie stores no key. Export {variable} from your shell to be asked no more."
        self._scrollback.print_notice(notice, YELLOW)
        return True

    async def _try_new_server(self) -> bool:
        """Ask for a server's address and key, and add it to `backends.conf`. Take it out again unless it works."""
        url = await self._editor.ask("Its address, such as http://127.0.0.1:8080/v1")
        if not url:
            return False
        if "://" not in url:
            url = f"http://{url}"
        name = _name_for_server(url)

        key = await self._editor.ask("Its key, or nothing if it needs none", secret=True)
        if key is None:
            return False
        # Each server has a variable of its own, so that none is sent another's key.
        variable = "OLLIE_KEY_" + re.sub("[^A-Z0-9]", "_", name.upper()) if key else ""

        file_existed = os.path.lexists(backends.path())
        original_text = ""

        def add_section(text: str) -> str:
            nonlocal original_text
            original_text = text
            if f"[{name}]" not in text:
                text += f"\n[{name}]\n"
            return _with_settings(text, name, url=url, key_env=variable)

        backends_file.rewrite(add_section)
        works = False
        try:
            self._set_key(variable, key)
            works = await self._try_backend(name)
        finally:
            if not works and file_existed:
                backends_file.rewrite(lambda _: original_text)
            elif not works:
                os.unlink(backends.path())
        return works

    async def _try_backend(self, name: str) -> bool:
        """Sign in to a backend, let the user pick one of its models, and save both as the default."""
        backend = backends.choose(name, dict(os.environ))
        if backend.api == "embedded" and not importlib.util.find_spec("xllamacpp"):
            raise OllieError("the embedded model needs Ollie's `local` extra; install Ollie again as '.[local]'")

        if warning := warning_for(backend.api):
            self._scrollback.print_notice(warning, YELLOW)
        had_key = bool(os.environ.get(backend.key_env))
        if not await self._ensure_key(backend.key_env):
            return False
        if backend.api == "copilot" and not await self._log_in(name):
            return False

        try:
            await self._current.agent.configure(backend=name)
            models = await self._names.fetch("model")
        except OllieError:
            if not had_key:
                os.environ.pop(backend.key_env, None)  # The pasted key may be what is wrong, so ask for it again.
            raise
        if not models:
            remedy = "get one that calls tools, as with `ollama pull qwen3`" if backend.api == "ollama" else "load one"
            raise OllieError(f"{name} answers, but has no model; {remedy}")

        models.sort(key=lambda item: rank_model(PROVIDERS.get(backend.provider), item.value))
        model = await self._editor.ask(f"{name} answers. Which model?", models)
        if not model:
            return False

        await self._current.agent.configure(model=model)
        _save_default(name, model)
        self._current.settings.update(backend=name, model=model)
        self._scrollback.print_notice(f"{name} with {model} is now the default, in {backends.path()}.", GREEN, "✓ ")
        return True

    async def _log_in(self, name: str) -> bool:
        status = await self._screen.run_program(sys.executable, "-I", "-m", "actors.backends.login", "in", name)
        return status == 0


def _backend_items() -> list[MenuItem]:
    """List the user's own backends, then the known providers, then the entry for a new server."""
    items = []
    for backend in backends.available({}):
        if backends.is_configured() and backend.name not in PROVIDERS:
            items.append(MenuItem(backend.name, backend.url))
    items += [MenuItem(name, _describe_provider(provider)) for name, provider in PROVIDERS.items()]
    items.append(MenuItem(_OTHER_SERVER, "any that speaks OpenAI's API, by its address"))
    return items


def _describe_provider(provider: Provider) -> str:
    for variable in provider.key_envs:
        if os.environ.get(variable):
            return f"with the key in ${variable}"
    if provider.key_env:
        return "with an API key"
    return _PROVIDER_NOTES.get(provider.name, f"your own, at {default_url(provider, dict(os.environ))}")


def _name_for_server(url: str) -> str:
    """Make a section name from the URL's host and port, without any user name or password."""
    try:
        host = urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:
        host = ""
    return re.sub(r"[^\w.-]", "-", host) or "server"


def _save_default(name: str, model: str) -> None:
    others = [backend.name for backend in backends.available({}) if backends.is_configured() and backend.name != name]

    def move_default(text: str) -> str:
        if others:  # The present default is listed first.
            text = _with_settings(text, others[0], default="")
        return _with_settings(text, name, model=model, default="true")

    backends_file.rewrite(move_default)


def _with_settings(text: str, section: str, **settings: str) -> str:
    """Return the text of `backends.conf` with these settings in a section."""
    for key, value in settings.items():
        text = backends.with_setting(backends.path(), text, section, key, value)
    return text
