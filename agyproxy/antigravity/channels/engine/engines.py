"""Starting engines. The first is started early, so that it loads while Python imports the agent."""

import contextlib
from collections.abc import AsyncIterator

import trio

from agyproxy.errors import UserError
from agyproxy.transports.launch import AgentProcess, Launch
from agyproxy.transports.process import spawn_process

#: Long enough for a script's first prompt. A person who is typing won't miss a fifth of a second.
_SECONDS_TO_KEEP_A_SPARE = 5


class Engines:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._spare: AgentProcess | None = None
        self._spare_tried, self._given_back = trio.Event(), trio.Event()

    async def keep_spare(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            with contextlib.suppress(UserError):  # The first prompt meets it again, and says so.
                self._spare = await stack.enter_async_context(spawn_process(self.launch))
            self._spare_tried.set()
            spare = self._spare
            with trio.move_on_after(_SECONDS_TO_KEEP_A_SPARE):
                if spare:
                    await spare.wait()
            if self._spare is not spare:
                await self._given_back.wait()
            self._spare = None

    @contextlib.asynccontextmanager
    async def start(self) -> AsyncIterator[AgentProcess]:
        """An engine that has been told nothing yet. Leaving the block ends it."""
        await self._spare_tried.wait()
        spare, self._spare = self._spare, None
        if spare is None:
            async with spawn_process(self.launch) as process:
                yield process
            return
        try:
            yield spare
        finally:
            with trio.CancelScope(shield=True), contextlib.suppress(trio.ClosedResourceError):
                await spare.stop()
            self._given_back.set()
