"""The runner on its own: what a call that streams, takes signals or inherits a socket is built from."""

import asyncio
import signal
import socket

import pytest

from protocol.config.tools import ToolMeta
from protocol.messages.toolhost import Caller
from protocol.system import paths
from protocol.workspace import Workspace
from toolhost.launcher.syscalls import OwnedFd
from toolhost.registry import ResolvedTool
from toolhost.runner import Runner

SCRIPT = "trap 'echo signalled; exit 7' USR1; read word <&100; echo $word; while :; do read -t 0.01 <&100; done"


@pytest.mark.parametrize("confined", [True, False])
def test_a_execution_streams_inherits_a_socket_and_takes_signals(tmp_path, monkeypatch, confined):
    monkeypatch.setenv("HOME", paths.make_private_dir(f"{tmp_path}/home"))
    for name in (*paths.XDG_DEFAULTS, "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    caller = Caller("session1", "agent", Workspace.at(paths.make_private_dir(f"{tmp_path.resolve()}/project")), {})
    tool = ResolvedTool("script", ToolMeta(), ["/bin/bash", "--norc", "-c", SCRIPT])

    async def run_execution(ours, theirs):
        runner, output = Runner(), asyncio.Queue()
        try:
            context = await runner.prepare(caller, tool, confined)
            execution, pipe = runner.start(tool, context, b"", output.put_nowait, [OwnedFd(theirs.detach())])
            ours.send(b"hello\n")
            assert await output.get() == b"hello\n"
            execution.signal(signal.SIGUSR1)
            assert await execution.wait() == 7
            pipe.close()
            assert output.get_nowait() == b"signalled\n"
        finally:
            runner.launcher.close()

    ours, theirs = socket.socketpair()
    with ours:
        asyncio.run(run_execution(ours, theirs))
