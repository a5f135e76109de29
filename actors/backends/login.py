"""The program behind `ollie login`. Its arguments are `in` or `out`, and the name of a backend."""

import asyncio
import contextlib
import functools
import os
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from actors import backends
from actors.backends import auth
from actors.backends.http.endpoint import EndpointError
from actors.backends.providers import copilot_auth
from actors.backends.types import ErrorKind, ModelError
from protocol.bus import Bus
from protocol.config import backends as backends_config
from protocol.config import providers
from protocol.config.backends import Backend
from protocol.config.limits import Limits
from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

_print_now = functools.partial(print, flush=True)
_COPILOT_WAYS = """\
Ollie has no GitHub application of its own. Sign in to {name} in one of these ways, and run `ollie login {name}` again:
  - Install the GitHub CLI, and run `gh auth login`.
  - Export COPILOT_GITHUB_TOKEN, with a fine-grained token that has the permission Copilot Requests.
  - Register an OAuth app with the device flow enabled, and run `ollie backend {name} client_id ID`."""


async def log_in(backend: Backend, env: dict[str, str]) -> None:
    """Sign in, and prove it by listing the models. With a key, or the Kiro CLI's sign-in, this is only a check."""
    if backend.api not in ("copilot", "kiro"):
        remedy = f"export {backend.key_env}" if backend.key_env else f"its key is set in {backends_config.path()}"
        raise ConfigError(f"backend {backend.name} has no sign-in; {remedy}")
    if warning := providers.warning_for(backend.api):
        _print_now(warning)

    if auth.has_key(backend):
        _print_now(f"Using the key {auth.ApiKey(backend, env).origin}. Nothing is stored.")
        count = await _count_models(backend, env)
    elif backend.api == "kiro":
        count = await _count_models(backend, env)
    elif backend.client_id:
        await copilot_auth.log_in(backend, env, _print_now)
        count = await _count_models(backend, env)
    else:
        count = await _use_existing_sign_in(backend, env)
    _print_now(f"Signed in. Models on offer: {count}. Try: ollie run --backend {backend.name} hello")


async def _use_existing_sign_in(backend: Backend, env: dict[str, str]) -> int:
    """Keep the stored sign-in if it works, and else store the GitHub CLI's if that does. Return `_count_models`."""
    if os.path.exists(providers.github_token_file(backend.login_url)):
        with _report_refusal("The stored sign-in"):
            return await _count_models(backend, env)

    if command := copilot_auth.find_gh_command(backend, env):
        with _report_refusal("The GitHub CLI's sign-in"):
            token = await auth.run_key_command(backend, command, env, label=f"`{command}`")
            count = await _count_models(backend, env, token)
            copilot_auth.store_command(backend, command)
            _print_now(f"Ollie will get the token from `{command}`, and keeps no copy.")
            return count
    raise ConfigError(_COPILOT_WAYS.format(name=backend.name))


@contextlib.contextmanager
def _report_refusal(subject: str) -> Iterator[None]:
    """Print why a sign-in does not work, and go on. An outage says nothing of the sign-in, so it is raised."""
    try:
        yield
    except (ConfigError, ModelError) as error:
        if isinstance(error, ModelError) and error.kind is ErrorKind.TRANSIENT:
            raise
        cause = f"HTTP {error.status}: {error.detail}" if isinstance(error, EndpointError) and error.status else error
        _print_now(strip_ansi(f"{subject} does not work: {cause}"))


async def _count_models(backend: Backend, env: dict[str, str], token: str = "") -> int:
    """Return how many models the backend lists, for a token if one is given."""
    if token:
        backend = replace(backend, key=token)
    client = backends.connect(backend, env, Bus("login", Limits(), lambda _: None))
    try:
        return len(await client.models())
    finally:
        await client.close()


def log_out(backend: Backend) -> None:
    """Delete the sign-in that `log_in` stored."""
    if backend.api != "copilot":
        raise ConfigError(f"Ollie keeps no sign-in for {backend.name}; it keeps only Copilot's")
    try:
        os.unlink(providers.github_token_file(backend.login_url))
    except FileNotFoundError:
        _print_now(f"Backend {backend.name} was not signed in.")
    else:
        _print_now("The stored sign-in is deleted. To revoke its token too, see Applications in GitHub's settings.")
    if auth.has_key(backend):
        _print_now(f"It still has the key {auth.ApiKey(backend, {}).origin}.")


def main(action: str, backend_name: str) -> int:
    """Sign in or out, and return the exit code."""
    env = dict(os.environ)
    try:
        backend = backends_config.choose(backend_name, env)
        if action == "out":
            log_out(backend)
        else:
            asyncio.run(log_in(backend, env))
    except (OllieError, OSError) as error:
        print(f"ollie: {strip_ansi(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
