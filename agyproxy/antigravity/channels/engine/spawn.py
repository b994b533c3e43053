"""Running the agent inside the proxy's process, which saves a second Python its time and memory.

The key so stays out of every child's environment. Each engine still runs under a keeper.
"""

import contextlib
import sys
from collections.abc import AsyncIterator
from typing import Any

import trio

from agyproxy.antigravity.channels.engine.engines import Engines
from agyproxy.antigravity.channels.engine.options import Options
from agyproxy.antigravity.channels.own_agent.server import OwnAgent
from agyproxy.bus import open_background
from agyproxy.transports.launch import AgentProcess, Launch
from agyproxy.transports.memory import Pipe, stream_pair


class _Agent:
    def __init__(self) -> None:
        self.stdio, self._inside = stream_pair()
        self._log = Pipe()
        self.stderr = self._log.reader
        self._scope, self._ended = trio.CancelScope(), trio.Event()

    async def run(self, server: OwnAgent) -> None:
        try:
            with self._scope:
                await server.serve(self._inside)
        finally:
            await self._inside.send_stream.aclose()
            await self._log.aclose()
            self._ended.set()

    async def close_input(self) -> None:
        await self.stdio.send_eof()

    async def wait(self) -> None:
        await self._ended.wait()

    async def stop(self) -> int:
        self._scope.cancel()
        await self.wait()
        return 0


@contextlib.asynccontextmanager
async def spawn(
    options: Options, key: str, model: str | None, launch: Launch
) -> AsyncIterator[AgentProcess]:
    """With its first three arguments given, this is a `Spawn`. `model` is the user's default."""
    agent, engines = _Agent(), Engines(launch)
    async with open_background() as spare:
        spare.start_soon(engines.keep_spare)
        # Enough to spawn its keeper, which then starts up while the imports below block us.
        await trio.sleep(0.003)
        # Where rich is installed, httpx loads its own command line too, for 4 MB.
        modules: dict[str, Any] = sys.modules
        modules.setdefault("httpx._main", None)
        from agyproxy.antigravity.channels.engine.api import Api
        from agyproxy.antigravity.channels.engine.server import Server

        async with Api(options, key) as api, open_background() as nursery:
            nursery.start_soon(agent.run, Server(api, engines, model))
            yield agent
