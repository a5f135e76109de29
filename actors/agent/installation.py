"""Holds a turn while Ollie is being reinstalled, since its profile, its tools and some modules are files of Ollie's."""

from collections.abc import Awaitable, Callable

from actors.agent.blocks import WAIT_BLOCK_NAME, PartialBlocks
from protocol.system import reinstallation
from protocol.system.reinstallation import InstallationMissing


class InstallationGuard:
    """Makes the steps of a turn wait for Ollie's own files."""

    def __init__(self, partials: PartialBlocks) -> None:
        self._partials = partials

    async def wait(self) -> None:
        """Return when the files are there. Raise InstallationMissing if they stay away."""
        if not reinstallation.is_under_way():
            return
        self._partials.show_status(f"waiting: {InstallationMissing()}", name=WAIT_BLOCK_NAME)
        try:
            is_back = await reinstallation.wait()
        finally:
            self._partials.clear_status()
        if not is_back:
            raise InstallationMissing

    async def run(self, steps: Callable[[], Awaitable[None]]) -> None:
        """Run a turn's steps, and take them up again if one failed because the files vanished under it."""
        while True:
            await self.wait()
            try:
                return await steps()
            except InstallationMissing:
                raise
            except Exception:
                if not reinstallation.is_under_way():
                    raise
