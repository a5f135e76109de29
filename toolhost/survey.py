"""Takes a first look at this machine and at an agent's working directory, for the block that opens a conversation.

Git obeys the repository's configuration, which can name programs to run. So it runs in a read-only sandbox, even for a
session that has none, and not at all where no sandbox can be built.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
import os

from protocol.bus import handles
from protocol.config.tools import ToolMeta
from protocol.errors import OllieError
from protocol.messages.instructions import Listing, Survey, SurveyWorkspace
from protocol.messages.toolhost import Caller
from protocol.text import decode_utf8, replace_surrogates
from toolhost.instructions.sources import ProjectInstructions
from toolhost.registry import ResolvedTool
from toolhost.runner import Runner
from toolhost.sandbox import git
from toolhost.sandbox.fs_view import FsView

log = logging.getLogger(__name__)

_SHARED_SESSION = "survey"
"""All surveys run as this session, so that a new session finds its project's sandbox already built."""
_MAX_SCANNED = 5000
_MAX_NAMES = 60
_MAX_GIT_BYTES = 1 << 20
_GIT_SECONDS = 2
_GIT = "git --no-optional-locks -c core.fsmonitor="
_STATUS = "status --porcelain -z --branch --no-ahead-behind --no-renames --ignore-submodules=dirty"


class Surveyor:
    """Handles the requests for a survey."""

    def __init__(self, runner: Runner, projects: ProjectInstructions) -> None:
        self._runner = runner
        self._projects = projects

    @handles
    async def survey(self, request: SurveyWorkspace) -> Survey:
        """Return what can be found out quickly."""
        cwd = request.workspace.cwd
        survey = Survey(system=_describe_system())
        with contextlib.suppress(OSError):
            survey.entries = self._list_entries(request)

        repository = git.find_repository(FsView(), cwd)
        if not repository:
            return survey
        if status := await self._run_git(request, _STATUS):
            header, *changes = status.split(b"\0")[:-1] or [b""]
            survey.branch = _parse_branch(decode_utf8(header))
            first = [_describe_change(decode_utf8(change), repository.top, cwd) for change in changes[:_MAX_NAMES]]
            survey.changes = Listing(first, total=len(changes), is_total_exact=len(status) < _MAX_GIT_BYTES)
        elif (branch := await self._run_git(request, "branch --show-current")) is not None:
            survey.branch = decode_utf8(branch).strip() or "HEAD"
        return survey

    def _list_entries(self, request: SurveyWorkspace) -> Listing | None:
        """Return the working directory's names, if tools may read it. Folders come first, and dotfiles last."""
        cwd = request.workspace.cwd
        directory = os.open(cwd, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # A tool can swap the directory for a link, so check the one that is open.
            real = os.readlink(f"/proc/self/fd/{directory}")
            if real != cwd or not self._projects.can_read_cwd(request.workspace, request.yolo, request.environment):
                return None
            with os.scandir(directory) as scan:
                entries = [entry for entry in itertools.islice(scan, _MAX_SCANNED) if entry.name != ".git"]
                is_whole = next(scan, None) is None
            names = [entry.name + "/" if entry.is_dir(follow_symlinks=False) else entry.name for entry in entries]
        finally:
            os.close(directory)
        names.sort(key=lambda name: (name.startswith("."), not name.endswith("/"), name))
        first = [replace_surrogates(name) for name in names[:_MAX_NAMES]]
        return Listing(first, total=len(names), is_total_exact=is_whole)

    async def _run_git(self, request: SurveyWorkspace, arguments: str) -> bytes | None:
        """Return the start of git's output, or None if git failed or was too slow."""
        caller = Caller(
            session=_SHARED_SESSION,
            agent="",
            workspace=request.workspace,
            environment=request.environment,
            read_only=True,
        )
        program = ResolvedTool("git", ToolMeta(), argv=["/bin/sh", "-c", f"exec {_GIT} {arguments} 2>/dev/null"])
        session_roots = self._runner.session_roots(request.session)
        output = bytearray()

        def collect(data: bytes) -> None:
            output.extend(data[: _MAX_GIT_BYTES - len(output)])

        try:
            async with asyncio.timeout(_GIT_SECONDS):
                status = await self._runner.run_to_completion(caller, program, b"", collect, extra_roots=session_roots)
        except (OllieError, OSError) as error:  # That includes TimeoutError.
            log.info("no answer from `git %s` in %s: %r", arguments, request.workspace.cwd, error)
            return None
        return None if status else bytes(output)


@functools.cache
def _describe_system() -> str:
    import platform  # Late, to keep it out of the other actors.

    name = "Linux"
    with contextlib.suppress(OSError, ValueError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name}, {os.uname().machine}"


def _parse_branch(header: str) -> str:
    """Return the name in `## main...origin/main`, `## No commits yet on main` or `## HEAD (no branch)`."""
    words = header.removeprefix("## ").removeprefix("No commits yet on ")
    return words.partition("...")[0].partition(" ")[0]


def _describe_change(line: str, top: str, cwd: str) -> str:
    """Return a line of `git status`, whose path starts at the repository's top, with a path that starts at `cwd`."""
    letters = line[:2].strip()
    path = replace_surrogates(os.path.relpath(f"{top}/{line[3:]}", cwd))
    return f"{letters} {path}/" if line.endswith("/") else f"{letters} {path}"
