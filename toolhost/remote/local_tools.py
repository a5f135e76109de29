"""Tools that are marked `local`, which the tool host on the owner's machine runs even for a remote session."""

import os
import shutil

from msgspec.structs import replace

from protocol.config import sandbox
from protocol.errors import ConfigError, OllieError
from protocol.messages.toolhost import Caller
from protocol.system import paths
from protocol.workspace import Workspace
from toolhost import registry, scratch


class LocalTools:
    """Recognizes local tools, and gives their calls an environment and a directory on this machine."""

    def __init__(self, service_environment: dict[str, str]) -> None:
        """`service_environment` must hold no API keys."""
        self._service_environment = service_environment

    def is_local(self, name: str, session_variables: dict[str, str]) -> bool:
        """Return whether this machine has a tool with this name that is marked `local`."""
        try:
            return registry.find(name, self.build_environment(session_variables)).meta.local
        except OllieError:
            return False

    def build_environment(self, session_variables: dict[str, str]) -> dict[str, str]:
        """Return what tools may see of the service's environment, with a session's changes. An empty value removes."""
        try:
            allowed = sandbox.tool_environment(self._service_environment)
        except ConfigError:  # The call itself will report the broken policy.
            allowed = {}
        # The session's PATH names the remote machine's directories.
        merged = allowed | {name: value for name, value in session_variables.items() if name != "PATH"}
        return {name: value for name, value in merged.items() if value}

    def build_caller(self, remote_caller: Caller) -> Caller:
        """Return the caller for a local call.

        The session's workspace is not on this machine, so the call gets a directory that starts empty, and no
        checkpoint.
        """
        try:
            cwd = os.path.realpath(paths.make_private_dir(_session_directory(remote_caller.session)))
        except OSError as error:
            raise OllieError(f"cannot make {error.filename}: {error.strerror}; check XDG_CACHE_HOME") from None
        environment = self.build_environment(remote_caller.environment)
        return replace(remote_caller, workspace=Workspace.at(cwd), checkpoint="", environment=environment)


def remove_session_directory(session: str) -> None:
    """Delete the directory in which a session's local tools ran."""
    shutil.rmtree(_session_directory(session), ignore_errors=True)


def _session_directory(session: str) -> str:
    """Return the working directory for a session's local tools. It is beside Ollie's cache, where no tool may work."""
    return os.path.join(paths.cache() + "-local", os.path.basename(scratch.session_tmp(session)))
