"""Keeps a cost limit from silently not holding, when the cost of a model's replies cannot be known."""

from actors.agent.store import AgentStore
from actors.agent.turn_config import TurnConfig
from actors.backends.types import Usage
from actors.usage import prices
from protocol.config import backends
from protocol.config.backends import Backend
from protocol.errors import ConfigError


class CostGuard:
    """Remembers the models that have given a reply of unknown cost. Under a cost limit, a billed one gets no more.

    It judges by a reply, and not in advance, since a server may report the cost itself.
    """

    def __init__(self, store: AgentStore) -> None:
        self._store = store
        self._uncosted: dict[tuple[Backend, str], Usage] = {}
        """The last such reply of each backend and model. Setting a price makes another `Backend`."""
        self._warned: set[tuple[Backend, str]] = set()
        self.job_has_limit = False
        """Whether this is a sub-agent whose cost counts against its top agent's `maxCost`."""

    def record(self, backend: Backend, model: str, usage: Usage) -> None:
        """Note the usage of a reply."""
        if usage.cost is None:
            self._uncosted[backend, model] = usage

    def check(self, config: TurnConfig, model: str) -> None:
        """Raise ConfigError if a request to a model would cost money that the limit cannot count."""
        backend = config.backend
        usage = self._uncosted.get((backend, model))
        limit = self._find_limit(config)
        if usage is None or not limit or not prices.is_billed(backend, model):
            return
        remedy = f"remove {limit}"
        if usage.input_tokens:
            remedy = f"set price_input and price_output for [{backend.name}] in {backends.path()}, or {remedy}"
        raise ConfigError(f"{limit} cannot hold, since the {_cause(model, usage)}; {remedy}, and prompt again to go on")

    async def warn(self, config: TurnConfig) -> None:
        """Tell the owner, once for each, of the models whose replies the limit has not counted."""
        limit = self._find_limit(config)
        if not limit:
            return
        for (backend, model), usage in list(self._uncosted.items()):
            if (backend, model) not in self._warned:
                self._warned.add((backend, model))
                await self._store.write_note("info", f"The {_cause(model, usage)}, so {limit} cannot limit it.")

    def _find_limit(self, config: TurnConfig) -> str:
        """Return the name of the setting or option that limits the cost, or "" if none does."""
        turn = self._store.state.turn
        if turn and turn.run and turn.run.max_cost:
            return "--max-cost"
        return "maxCost" if self.job_has_limit or config.profile.max_cost is not None else ""


def _cause(model: str, usage: Usage) -> str:
    """Return why a reply's cost is unknown, as words that follow "the"."""
    return f"price of {model} is unknown" if usage.input_tokens else f"server does not count the tokens of {model}"
