"""Being the editor, for commands that talk to an agent through the whole chain."""

import contextlib
from collections.abc import AsyncIterator

import trio

from agyproxy import bus
from agyproxy._version import __version__
from agyproxy.acp.protocol import Acp
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.requests import AGENT, Initialize, InitializeResult
from agyproxy.transports.memory import stream_pair


class Client(bus.Middleware):
    """An editor. Use `request` and `send`, and take what the agent sends in `@on` handlers.

    A request that no handler answers is answered "method not found".
    """

    async def initialize(self, **capabilities: object) -> InitializeResult:
        info = {"name": "agyproxy", "version": __version__}
        return await self.request(
            Initialize(protocol_version=1, client_capabilities=capabilities, client_info=info)
        )

    @contextlib.asynccontextmanager
    async def connected(self, proxy: Proxy) -> AsyncIterator[None]:
        """Run `proxy` with this client as its editor. Leaving the block hangs up."""
        ours, theirs = stream_pair()
        endpoint, served = bus.Bus([self], Acp()), trio.Event()

        async def serve() -> None:
            await proxy.serve(theirs)
            served.set()

        async with bus.open_background() as nursery, endpoint.running():
            nursery.start_soon(serve)
            async with endpoint.connect(AGENT, ours):
                yield
                await ours.send_eof()
                await served.wait()
