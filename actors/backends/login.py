"""Signs in to a backend, or out of it, for `ollie login`. Its arguments are `in` or `out`, and the name."""

import asyncio
import functools
import os
import sys

from actors import backends
from actors.backends import auth
from actors.backends.providers import copilot
from protocol.bus import Bus
from protocol.config import backends as conf
from protocol.config import providers
from protocol.config.limits import Limits
from protocol.errors import ConfigError, OllieError
from protocol.text import strip_ansi

_tell = functools.partial(print, flush=True)


async def log_in(backend: conf.Backend, env: dict[str, str]) -> None:
    if auth.is_set(backend) or backend.api not in ("copilot", "kiro"):
        cure = f"export {backend.key_env}" if backend.key_env else f"its key is set in {conf.path()}"
        raise ConfigError(f"backend {backend.name} has no sign-in; {cure}")
    if backend.api == "copilot":
        await copilot.log_in(backend, env, _tell)
    client = backends.connect(backend, env, Bus("login", Limits(), lambda _: None))
    try:
        offered = await client.models()
    finally:
        await client.close()
    _tell(f"Signed in. Models on offer: {len(offered)}. Try: ollie run --backend {backend.name} hello")


def log_out(backend: conf.Backend) -> None:
    if backend.api != "copilot":
        raise ConfigError(f"Ollie keeps no sign-in for {backend.name}; it keeps only Copilot's")
    try:
        os.unlink(providers.github_token_file(backend.login_url))
    except FileNotFoundError:
        _tell(f"Backend {backend.name} was not signed in.")
    else:
        _tell("The stored token is deleted. To revoke it too, see Applications in GitHub's settings.")


def main(way: str, name: str) -> int:
    env = dict(os.environ)
    try:
        backend = conf.choose(name, env)
        if way == "out":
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
