"""The shipped tools: JSON arguments on standard input, text on standard output.

Each module and package here is a tool or a family of them, but for `common`, which they share. A new one takes a
line in TOOLS, and its `data/tools/NAME.meta`.

The launcher forks these warm, and every page that it holds makes each fork slower. So it preloads only the
everyday ones. Those import little, start no thread, and read neither the environment nor the directory until
they are called.
"""

import json
import os
import sys
from collections.abc import Callable

from toolhost.tools.common.call import Arguments, Envelope, ToolError, explain, utf8

# Each of these is the function `run` in the module of its name.
_PRELOADED = (
    "shell",
    "file_read",
    "file_write",
    "file_edit",
    "file_grep",
    "file_glob",
    "reasoning_think",
    "client_9p",
    "subagent_spawn",
)
# A tool's name, and its module in this package. It is the function `run`, unless a colon names another.
TOOLS = {
    **{name: name for name in _PRELOADED},
    "lsp_hover": "lsp.calls:hover",
    "lsp_definition": "lsp.calls:definition",
    "lsp_references": "lsp.calls:references",
    "lsp_completion": "lsp.calls:completion",
    "lsp_rename": "lsp.calls:rename",
    "lsp_symbols": "lsp.calls:symbols",
    "lsp_diagnostics": "lsp.calls:diagnostics",
    "codebase_overview": "code.overview",
    "code_outline": "code.outline",
    "code_dependencies": "code.dependencies",
    "code_symbols": "code.symbols",
    "code_query": "code.query",
    "code_rewrite": "code.rewrite",
    "memory_wake": "memory:wake",
    "memory_remember": "memory:remember",
    "memory_recall": "memory:recall",
    "memory_zoom": "memory:zoom",
    "memory_nap": "memory:nap",
    "web_fetch": "web_fetch",
    "skill_list": "skills:list_all",
    "skill_load": "skills:load",
}
_PROGRAMS = {**TOOLS, "snapshot": "snapshot"}
"""With what the tool host runs on its own account."""

_HELP = """\
usage: ollie-tool NAME < ARGUMENTS

Run one of Ollie's shipped tools by hand, outside the sandbox. The arguments are
a JSON object on standard input. The exit code is 1 when the tool fails.

{tools}

example: echo '{{"path": "README.md", "limit": 5}}' | ollie-tool file_read
"""


def main() -> int:
    words = sys.argv[1:]
    if "-h" in words or "--help" in words:
        print(_help(), end="")
        return 0
    if len(words) != 1 or os.isatty(0):
        print(_help(), end="", file=sys.stderr)
        return 2
    return run(words[0])


def preload() -> None:
    for name in _PRELOADED:
        _load(name)


def run(name: str) -> int:
    """Answer the call that waits on standard input, and return the exit code."""
    if name not in _PROGRAMS:
        return _answer(f"there is no shipped tool called {name!r}; there are {', '.join(TOOLS)}", 2)
    try:
        return _answer(_load(name)(_arguments()), 0)
    except ToolError as failure:
        return _answer(str(failure), 1)
    except OSError as error:
        return _answer(str(explain(f"run {name}", error)), 1)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return _answer(f"{name} failed unexpectedly ({error!r:.300}); try it with the shell instead", 1)


def _load(name: str) -> Callable[[Arguments], str]:
    module, _, function = f"{__name__}.{_PROGRAMS[name]}".partition(":")
    if module not in sys.modules:
        __import__(module)
    tool: Callable[[Arguments], str] = getattr(sys.modules[module], function or "run")
    return tool


def _help() -> str:
    from protocol.system import paths

    lines = []
    for name in TOOLS:
        with open(paths.shipped("data", "tools", f"{name}.meta"), encoding="utf-8") as file:
            schema = json.load(file)["args"]
        own = [each for each in schema["properties"] if each not in ("timeout", "background", "bypass")]
        marked = [each if each in schema.get("required", ()) else f"{each}?" for each in own]
        lines.append(f"  {name:<19}{', '.join(marked)}".rstrip())
    return _HELP.format(tools="\n".join(lines))


def _arguments() -> Arguments:
    pieces = []
    while piece := os.read(0, 1 << 16):
        pieces.append(piece)
    try:
        values = json.loads(b"".join(pieces).decode("utf-8", "replace").removeprefix("\ufeff") or "{}")
    except ValueError as error:
        raise ToolError(f"the arguments are not JSON ({error}); send one object on standard input") from None
    if not isinstance(values, dict):
        raise ToolError('the arguments must be a JSON object, such as {"path": "README.md"}')
    return Arguments(values)


def _answer(text: str, code: int) -> int:
    # A file can be named so that a listing reads as an envelope.
    if text.lstrip().startswith("{") and not isinstance(text, Envelope):
        text = json.dumps({"content": [{"type": "text", "text": text}], "isError": code != 0})
    rest = utf8(text if text.endswith("\n") else text + "\n")
    try:
        while rest:
            rest = rest[os.write(1, rest) :]
    except OSError:
        return code or 1
    return code
