"""Where Ollie's own code lies, and how to start a piece of it in a bare interpreter."""

import functools
import importlib.util
import os
import sys

import msgspec

from protocol.system import paths

COMMANDS = {
    "ollie-9p": "gateway9p.frontends.cli.ollie_9p",
    "ollie-tool": "toolhost.tools",
    "ollie-lsp": "toolhost.tools.lsp.daemon",
}


@functools.cache
def import_path() -> list[str]:
    libraries = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    beside = os.path.dirname(os.path.dirname(msgspec.__file__))
    return list(dict.fromkeys([paths.installation(), beside, *libraries]))


def directories() -> list[str]:
    return [*import_path(), sys.prefix, sys.base_prefix, sys.executable]


def compile_tools() -> None:
    """In the sandbox Python cannot keep its bytecode, and uv and editable installs come without any."""
    for folder, _, names in os.walk(os.path.join(paths.installation(), "toolhost", "tools")):
        for source in (f"{folder}/{name}" for name in names if name.endswith(".py")):
            cached = importlib.util.cache_from_source(source)
            stale = not os.path.exists(cached) or os.path.getmtime(cached) < os.path.getmtime(source)
            if stale and os.access(folder, os.W_OK):
                import py_compile

                py_compile.compile(source, quiet=2)


def command(module: str) -> list[str]:
    """Runs `module.main()`. It skips `site`, which is slow and runs whatever the .pth files say."""
    code = f"import sys; sys.path += {import_path()!a}; from {module} import main; sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]
