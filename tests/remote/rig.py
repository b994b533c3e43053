"""A server, a relay and clients in the test's own process, on loopback."""

import contextlib
import math
import types

import trio

from agyproxy.acp.proxy import Proxy
from agyproxy.bus import open_background
from agyproxy.remote.client import remote_proxy
from agyproxy.remote.dialer import Dialer
from agyproxy.remote.handshake import Address, Hello
from agyproxy.remote.server import Limits, Server
from agyproxy.settings import General, Settings
from agyproxy.testing import Editor, ScriptedAgent
from agyproxy.transports.launch import Launch
from agyproxy.transports.memory import Pipe, stream_pair

TOKEN = "a-token-for-these-tests"
NO_FIXES = Settings(General(only=()))
_PATIENCE = 120


class Host:
    """A server with a scripted agent for each connection."""

    def __init__(self):
        self.agents, self.hellos, self.running = [], [], 0
        self._changed = trio.lowlevel.ParkingLot()

    def make_proxy(self, hello):
        self.hellos.append(hello)
        return Proxy([], lambda: Launch(("scripted",)), spawn=self._spawn)

    async def until_running(self, count):
        while self.running != count:
            await self._changed.park()

    @contextlib.asynccontextmanager
    async def _spawn(self, launch):
        agent, (ours, theirs), log, ended = ScriptedAgent(), stream_pair(), Pipe(), trio.Event()

        async def run():
            async with theirs, log:
                await agent.serve(theirs, log, argv=(), env={})
            ended.set()

        async def stop():
            await ours.aclose()
            await ended.wait()

        self.agents.append(agent)
        self.running += 1
        self._changed.unpark_all()
        async with open_background() as nursery:
            nursery.start_soon(run)
            yield types.SimpleNamespace(
                stdio=ours, stderr=log.reader, close_input=ours.send_eof, wait=ended.wait, stop=stop
            )
        self.running -= 1
        self._changed.unpark_all()


@contextlib.asynccontextmanager
async def hosting(*, port=0, tls=None, fixes=None, **limits):
    host = Host()
    server = Server(host.make_proxy, TOKEN, tls=tls, fixes=fixes, limits=Limits(**limits))
    with trio.fail_after(_PATIENCE):
        async with server.listening("127.0.0.1", port) as host.address:
            yield host


@contextlib.asynccontextmanager
async def editing(proxy):
    editor, (ours, theirs) = Editor(), stream_pair()

    async def serve():
        async with theirs:
            await proxy.serve(theirs)

    editor.proxy = proxy
    async with open_background() as nursery:
        nursery.start_soon(serve)
        async with editor.talking(ours):
            await editor.initialize()
            await editor.new_session()
            yield editor


@contextlib.asynccontextmanager
async def connected(address, settings=NO_FIXES, **options):
    """An editor in front of what `connect` runs."""
    dialer = Dialer(address, TOKEN, **options)
    async with remote_proxy(settings, dialer) as proxy, editing(proxy) as editor:
        yield editor


@contextlib.asynccontextmanager
async def dialed(address, hello=None, token=TOKEN, **options):
    async with open_background() as nursery:
        yield await Dialer(address, token, **options).dial(nursery, hello or Hello())


class Relay:
    """Passes TCP on to `target`, and breaks it on demand."""

    def __init__(self, target):
        self.target = target
        #: While it is down, callers are hung up on.
        self.down = False
        #: How many bytes the next link may carry, both ways together.
        self.allowance = lambda: math.inf
        self.cuts = 0
        self._links = set()
        self._silent = set()

    def cut(self, *, down=False):
        self.down = down
        for link in self._links:
            link.cancel()

    def fall_silent(self):
        """The present links swallow everything, and neither end is told."""
        self._silent |= self._links

    async def serve(self, near):
        async def pump(source, sink):
            nonlocal left
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    if link in self._silent:
                        continue
                    part = data[: min(max(left, 0), len(data))]
                    left -= len(part)
                    await sink.send_all(part)
                    if len(part) < len(data):
                        self.cuts += not link.cancel_called
                        break
            if link not in self._silent:
                link.cancel()

        if self.down:
            return
        left = self.allowance()
        with contextlib.suppress(OSError):
            far = await trio.open_tcp_stream("127.0.0.1", self.target.port)
            async with far, trio.open_nursery() as nursery:
                self._links.add(link := nursery.cancel_scope)
                nursery.start_soon(pump, near, far)
                nursery.start_soon(pump, far, near)


@contextlib.asynccontextmanager
async def listening(handler):
    async with open_background() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, handler, listeners)
        yield Address("127.0.0.1", listeners[0].socket.getsockname()[1], secure=False)


@contextlib.asynccontextmanager
async def relaying(target):
    relay = Relay(target)
    async with listening(relay.serve) as relay.address:
        yield relay
