"""The program behind `ollie login`. Its arguments are `in` or `out`, and the name of a backend."""

import asyncio
import functools
import os
import sys

from actors import backends
from actors.backends import auth
from actors.backends.providers import copilot_auth
from protocol.bus import Bus
from protocol.config import backends as backends_config
from protocol.config import providers
from protocol.config.backends import Backend
from protocol.config.limits import Limits
from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

_print_now = functools.partial(print, flush=True)


async def log_in(backend: Backend, env: dict[str, str]) -> None:
    """Sign in, and prove it by listing the models. Kiro uses the Kiro CLI's sign-in, so for it this is only a check."""
    if auth.has_key(backend) or backend.api not in ("copilot", "kiro"):
        remedy = f"export {backend.key_env}" if backend.key_env else f"its key is set in {backends_config.path()}"
        raise ConfigError(f"backend {backend.name} has no sign-in; {remedy}")
    if backend.api == "copilot":
        await copilot_auth.log_in(backend, env, _print_now)

    client = backends.connect(backend, env, Bus("login", Limits(), lambda _: None))
    try:
        models = await client.models()
    finally:
        await client.close()
    _print_now(f"Signed in. Models on offer: {len(models)}. Try: ollie run --backend {backend.name} hello")


def log_out(backend: Backend) -> None:
    """Delete the GitHub token that `log_in` stored."""
    if backend.api != "copilot":
        raise ConfigError(f"Ollie keeps no sign-in for {backend.name}; it keeps only Copilot's")
    try:
        os.unlink(providers.github_token_file(backend.login_url))
    except FileNotFoundError:
        _print_now(f"Backend {backend.name} was not signed in.")
    else:
        _print_now("The stored token is deleted. To revoke it too, see Applications in GitHub's settings.")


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
