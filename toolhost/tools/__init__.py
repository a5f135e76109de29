"""The shipped tools, and `ollie-tool`, which runs one: JSON arguments on standard input, text on standard output.

Each module and package here is a tool or a family of tools, except `common`, which they share. A new tool needs a line
in TOOLS and a `data/tools/NAME.meta`.

The launcher forks a process for each call, and every page that it holds makes the fork slower. So it preloads only the
everyday tools. Those import little, start no thread, and read neither the environment nor the working directory until
they are called.
"""

import json
import os
import sys
from collections.abc import Callable

from protocol.encoding import decode
from protocol.text import replace_surrogates
from toolhost.tools.common.call import Arguments, ContentEnvelope, ToolError, wrap_os_error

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
# Maps a tool's name to `MODULE:FUNCTION` in this package, or to `MODULE` if the function is `run`.
TOOLS = {
    **{name: name for name in _PRELOADED},
    "apply_patch": "patch.tool",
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
    "process": "process",
    "web_fetch": "web_fetch",
    "skill_list": "skills:list_all",
    "skill_load": "skills:load",
    "tool_load": "tool_load",
}
# The tools, and the programs that the tool host runs for itself.
_PROGRAMS = {**TOOLS, "snapshot": "snapshot.steps", "worktree": "worktree.steps"}

_HOST_ARGUMENTS = ("timeout", "background", "tty", "bypass")  # The help leaves out what the tool host handles.
_HELP = """\
usage: ollie-tool NAME < ARGUMENTS

Run one of Ollie's shipped tools by hand, outside the sandbox. The arguments are
a JSON object on standard input. The exit code is 1 when the tool fails.

{tools}

example: echo '{{"path": "README.md", "limit": 5}}' | ollie-tool file_read
"""


def main() -> int:
    """Run the command `ollie-tool`, and return its exit code."""
    argv = sys.argv[1:]
    if "-h" in argv or "--help" in argv:
        print(_format_help(), end="")
        return 0
    if len(argv) != 1 or os.isatty(0):
        print(_format_help(), end="", file=sys.stderr)
        return 2
    return run(argv[0])


def preload() -> None:
    """Import the everyday tools, so that a forked process can run them at once."""
    for name in _PRELOADED:
        _load(name)


def run(name: str) -> int:
    """Run a tool with the arguments on standard input, print its result or its error, and return the exit code."""
    if name not in _PROGRAMS:
        return _write_result(f"there is no shipped tool called {name!r}; there are {', '.join(TOOLS)}", code=2)
    try:
        tool = _load(name)
        return _write_result(tool(_read_arguments()), code=0)
    except ToolError as error:
        return _write_result(str(error), code=1)
    except OSError as error:
        return _write_result(str(wrap_os_error(f"run {name}", error)), code=1)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return _write_result(f"{name} failed unexpectedly ({error!r:.300}); try it with the shell instead", code=1)


def _load(name: str) -> Callable[[Arguments], str]:
    module, _, function = f"{__name__}.{_PROGRAMS[name]}".partition(":")
    if module not in sys.modules:
        __import__(module)
    tool: Callable[[Arguments], str] = getattr(sys.modules[module], function or "run")
    return tool


def _format_help() -> str:
    from protocol.system import paths  # Imported here to keep it out of the launcher.

    lines = []
    for tool in TOOLS:
        with open(paths.shipped("data", "tools", f"{tool}.meta"), encoding="utf-8") as file:
            schema = json.load(file)["args"]
        required = schema.get("required", ())
        names = [name for name in schema["properties"] if name not in _HOST_ARGUMENTS]
        signature = ", ".join(name if name in required else f"{name}?" for name in names)
        lines.append(f"  {tool:<19}{signature}".rstrip())
    return _HELP.format(tools="\n".join(lines))


def _read_arguments() -> Arguments:
    chunks = []
    while chunk := os.read(0, 1 << 16):
        chunks.append(chunk)
    try:
        values = json.loads(decode(b"".join(chunks)) or "{}")
    except ValueError as error:
        raise ToolError(f"the arguments are not JSON ({error}); send one object on standard input") from None
    if not isinstance(values, dict):
        raise ToolError('the arguments must be a JSON object, such as {"path": "README.md"}')
    return Arguments(values)


def _write_result(text: str, code: int) -> int:
    """Write a result to standard output. Return `code`, or a failure if the output could not be written."""
    # Wrap plain text that the tool host could take for an envelope. A file's name can make a listing look like one.
    if text.lstrip().startswith("{") and not isinstance(text, ContentEnvelope):
        text = json.dumps({"content": [{"type": "text", "text": text}], "isError": code != 0})
    if not text.endswith("\n"):
        text += "\n"

    data = replace_surrogates(text).encode()
    try:
        while data:
            written = os.write(1, data)
            data = data[written:]
    except OSError:
        return code or 1
    return code
