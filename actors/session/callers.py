"""The environments that a session's callers have handed over, and which of them a turn gets."""

from msgspec.structs import replace

from actors.session import binding, environment
from actors.session.store import SessionStore
from protocol.bus import Bus
from protocol.config import backends
from protocol.messages import SUPERVISOR
from protocol.messages.agent import Binding
from protocol.messages.supervisor import LoadEnvironment, StoreEnvironment

MAX_EARLIER_KEYS = 64


def earlier_keys_name(session_id: str) -> str:
    """Return the name under which the supervisor holds the keys of a session's earlier callers."""
    return f"{session_id}/keys"


class CallerEnvironments:
    """Holds the last caller's environment, and the keys of earlier ones, whose prompts may still be running or queued.

    They are only in memory, here and in the supervisor, which holds them while the session sleeps.
    """

    def __init__(self, bus: Bus, session: SessionStore) -> None:
        self._bus = bus
        self._session = session
        self._earlier_keys: dict[str, str] = {}
        """By fingerprint, oldest first."""
        self._is_from_service = False
        """Whether the service's environment stands in for one that was never given, or was lost."""

    async def load(self) -> None:
        """Fetch what the supervisor holds. After a restart of the service, start from the service's own environment."""
        variables = await self._bus.ask(SUPERVISOR, LoadEnvironment(self._session.id))
        if variables is None:
            service_variables = await self._bus.ask(SUPERVISOR, LoadEnvironment()) or {}
            variables = service_variables | (self._session.stored.caller_variables or {})
            self._is_from_service = True
        else:
            earlier_keys = await self._bus.ask(SUPERVISOR, LoadEnvironment(earlier_keys_name(self._session.id)))
            self._earlier_keys = earlier_keys or {}
        self._session.environment = variables

    def restore(self, wanted: Binding | None) -> tuple[dict[str, str], list[str]]:
        """Return the environment for a binding, by default the last caller's, and the names of its lost variables."""
        variables = self._session.environment
        if wanted := wanted or self._session.stored.binding:
            return binding.restore(wanted, variables, self._earlier_keys.values())
        if self._session.has_caller and self._is_from_service:  # An Ollie that stored no binding had that caller.
            return variables, sorted(backends.key_variables() - binding.OTHER_KEY_VARIABLES - variables.keys())
        return variables, []

    async def current_binding(self) -> Binding:
        """Return the binding for a prompt that came without an environment."""
        stored = self._session.stored.binding
        variables, lost = self.restore(stored)
        current = await binding.create(variables, self._session.stored.salt)
        if not (stored and lost):
            return current
        # Without backends.conf, the default follows from the keys, and so cannot be found again.
        backend = current.backend if backends.is_configured() else stored.backend
        return replace(
            current, backend=backend, secrets=current.secrets | {name: stored.secrets[name] for name in lost}
        )

    async def set_caller(self, variables: dict[str, str]) -> Binding:
        """Take a caller's environment, store the part of it that has no secrets, and return its binding."""
        new = await binding.create(variables, self._session.stored.salt)
        self._session.update(caller_variables=environment.storable(variables), binding=new)
        self._replace(variables, new)
        return new

    async def set_keys(self, keys: dict[str, str]) -> None:
        """Change some of the keys, for the prompts that come from now on and for those that wait for just these."""
        old = await self.current_binding()
        new = replace(old, secrets=old.secrets | {name: binding.fingerprint(old.salt, keys[name]) for name in keys})
        self._session.update(binding=new)
        self._replace(self._session.environment | keys, new)

    async def adopt_environment(self) -> Binding:
        """Bind to the environment as it is, even if it is the service's, and return that binding."""
        new = await binding.create(self._session.environment, self._session.stored.salt)
        if self._session.stored.binding:
            self._session.update(binding=new)
        return new

    def _replace(self, variables: dict[str, str], new: Binding) -> None:
        old = self._session.environment
        names = backends.key_variables() | new.secrets.keys() | binding.URL_VARIABLES
        dropped = [old[name] for name in names if old.get(name) and old[name] != variables.get(name)]
        if dropped:
            for value in dropped:
                fingerprint = binding.fingerprint(new.salt, value)
                self._earlier_keys.pop(fingerprint, None)
                self._earlier_keys[fingerprint] = value
            self._earlier_keys = dict(list(self._earlier_keys.items())[-MAX_EARLIER_KEYS:])
            self._bus.tell(SUPERVISOR, StoreEnvironment(earlier_keys_name(self._session.id), self._earlier_keys))

        self._bus.tell(SUPERVISOR, StoreEnvironment(self._session.id, variables))
        self._session.environment = variables
        self._is_from_service = False
