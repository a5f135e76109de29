"""Says where Ollie's own code is installed, and how to run one of its modules in a bare interpreter."""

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
"""The commands that tools find on their PATH, each with the module whose `main` it runs."""


@functools.cache
def import_path() -> list[str]:
    """Return the directories from which Ollie and its dependencies are imported."""
    site_directories = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    # The dependencies may be in a directory of any name, so look where one of them really is.
    dependency_directory = os.path.dirname(os.path.dirname(msgspec.__file__))
    return list(dict.fromkeys([paths.installation(), dependency_directory, *site_directories]))


def directories() -> list[str]:
    """Return every path that a sandbox must open for Ollie's own code to run in it."""
    return [*import_path(), sys.prefix, sys.base_prefix, sys.executable]


def python_command(module: str) -> list[str]:
    """Return an argv that runs `module.main()`. It skips `site`, which is slow and runs whatever .pth files say."""
    code = f"import sys; sys.path += {import_path()!a}; from {module} import main; sys.exit(main())"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


def compile_tools() -> None:
    """Write the shipped tools' bytecode. Python cannot do so in the sandbox, and uv and editable installs have none."""
    for directory, _, names in os.walk(os.path.join(paths.installation(), "toolhost", "tools")):
        sources = [f"{directory}/{name}" for name in names if name.endswith(".py")]
        for source in sources:
            bytecode = importlib.util.cache_from_source(source)
            is_stale = not os.path.exists(bytecode) or os.path.getmtime(bytecode) < os.path.getmtime(source)
            if is_stale and os.access(directory, os.W_OK):
                import py_compile  # Imported late, because most starts have nothing to compile.

                py_compile.compile(source, quiet=2)
