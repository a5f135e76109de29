"""An agent's profile, model and backend, as the config options and modes of an editor's menus."""

import contextlib

from gateway9p.client import connect
from gateway9p.client.conversation import format_request
from gateway9p.client.ninep import DisconnectedError, NinePClient
from gateway9p.client.refs import AgentRef
from gateway9p.frontends.acp.rpc import AcpError, Json, start_thread
from protocol.errors import NotFound, OllieError, did_you_mean
from protocol.text import parse_rows, truncate_line

_CFG_KEYS = {"mode": "agent", "backend": "backend", "model": "model"}
"""The key in the agent's `cfg` for each option."""
_MODEL_LIST_TIMEOUT = 2


class ConfigOptions:
    """Reads and sets the config options of one agent."""

    def __init__(self, agent: AgentRef) -> None:
        self._agent = agent
        self._models_by_backend: dict[str, list[str]] = {}

    def read(self, tree: NinePClient) -> list[Json]:
        """Return each option with its current value and its choices. The mode comes first."""
        cfg = self._agent.read_pairs(tree, "cfg")
        backend = cfg["backend"]
        backend_urls: dict[str, str] = {}
        with contextlib.suppress(OllieError):  # The first prompt will say what is wrong with the backends.
            backend_urls = {row[0]: row[2] for row in parse_rows(tree.read("backends"))}
        if backend not in self._models_by_backend:
            self._fetch_models(backend)
        profiles = {row[0]: row[1] for row in parse_rows(tree.read("agents"))}
        models = dict.fromkeys(self._models_by_backend[backend], "")
        return [
            _select_option("mode", "Profile", cfg["agent"], profiles) | {"category": "mode"},
            _select_option("model", "Model", cfg["model"], models) | {"category": "model"},
            _select_option("backend", "Backend", backend, backend_urls),
        ]

    def set(self, tree: NinePClient, option: str, value: str) -> None:
        """Change an option, or raise `AcpError` if the option or the value is invalid."""
        if option not in _CFG_KEYS:
            raise AcpError(f"unknown option {truncate_line(option, 40)!r}; {did_you_mean(option, list(_CFG_KEYS))}")
        try:
            tree.write(f"{self._agent.path}cfg", format_request(**{_CFG_KEYS[option]: value}))
        except (DisconnectedError, NotFound):
            raise
        except OllieError as error:
            raise AcpError(str(error)) from None

    def _fetch_models(self, backend: str) -> None:
        """Cache a backend's models. A slow backend does not hold up the editor: its list shows at a later `read`."""

        def fetch(tree: NinePClient) -> None:
            self._models_by_backend[backend] = [row[0] for row in parse_rows(self._agent.control(tree, "models"))]

        self._models_by_backend[backend] = []
        start_thread(connect.call_when_up, fetch).join(_MODEL_LIST_TIMEOUT)


def current_mode(options: list[Json]) -> str:
    """Return the current profile, from the result of `ConfigOptions.read`."""
    mode: str = options[0]["currentValue"]
    return mode


def mode_state(options: list[Json]) -> Json:
    """Return the choice of profile as ACP's modes, for editors that do not support config options."""
    modes = [
        {"id": choice["value"], "name": choice["name"], "description": choice.get("description")}
        for choice in options[0]["options"]
    ]
    return {"currentModeId": current_mode(options), "availableModes": modes}


def _select_option(option_id: str, name: str, current: str, descriptions: dict[str, str]) -> Json:
    """Build a menu from the description of each value. The current value is always one of its choices."""
    if current not in descriptions:
        descriptions = {current: ""} | descriptions
    choices = []
    for value, description in descriptions.items():
        choice = {"value": value, "name": value or "default"}
        if description:
            choice["description"] = description
        choices.append(choice)
    return {"id": option_id, "name": name, "type": "select", "currentValue": current, "options": choices}
