"""The bus: a chain of middleware between two peers."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence

import trio

from agyproxy.bus.chain import Chain, Stage, describe
from agyproxy.bus.handlers import MiddlewareError
from agyproxy.bus.link import Link
from agyproxy.bus.messages import METHOD_NOT_FOUND, Message, Protocol, RpcError, Side
from agyproxy.bus.middleware import Middleware
from agyproxy.bus.observer import Observer
from agyproxy.bus.reader import Reader
from agyproxy.errors import UserError


class Bus:
    """Passes JSON-RPC messages both ways through `middleware`, which is listed client first.

    Enter `running`, then `connect` a peer to each side. A request toward a side that never had a
    peer is answered "method not found", so a bus with one peer is a client or a server.
    """

    def __init__(
        self,
        middleware: Sequence[Middleware],
        protocol: Protocol | None = None,
        observer: Observer | None = None,
    ) -> None:
        self._chain = Chain(middleware, protocol or Protocol(), observer)
        self._kinds = [self._catalogue(side) for side in Side]
        for direction in self._chain.directions:
            direction.link.close(RpcError("Method not found", code=METHOD_NOT_FOUND))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[trio.Nursery]:
        """Start the middleware. Leaving the block cancels the one nursery that they run in."""
        async with open_background() as nursery:
            self._chain.nursery = nursery
            nursery.start_soon(self._chain.clock._run)
            for stage in self._chain.stages:
                await self._start(stage)
            yield nursery

    @contextlib.asynccontextmanager
    async def connect(
        self,
        side: Side,
        stream: trio.abc.Stream,
        stray: Callable[[bytes], None] | None = None,
        before_dispatch: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Link]:
        """Exchange messages with a peer, in place of any earlier one on that side.

        `stray` takes the lines that don't even look like JSON-RPC; without it they are answered
        with a parse error. `before_dispatch` is awaited between each read and its messages.
        Leaving the block fails the requests that the peer hasn't answered and cancels those that
        it sent. It doesn't close `stream`.
        """
        chain = self._chain
        link = chain.directions[side].link = Link(side, chain.observer, stream)
        if chain.observer:
            chain.observer.connected(side)
        try:
            async with open_background() as nursery:
                nursery.start_soon(link.write_to, stream)
                reader = Reader(chain, link, self._kinds[side.other], stray)
                nursery.start_soon(reader.read_from, stream, before_dispatch)
                yield link
        finally:
            link.close(RpcError(f"The {chain.protocol.peers[side]} has disconnected."))

    def stop_throttling(self, link: Link) -> None:
        """The peer is gone. Read what it left behind, however slow the far side is."""
        link.ended.set()
        self._chain.directions[link.side.other].link.changed()

    def activate(self, applies: Callable[[Middleware], bool]) -> None:
        """Choose the middleware whose handlers run from now on. At first, all do."""
        for stage in self._chain.stages:
            stage.active = stage.fails_closed
            with self.isolating(stage.middleware, "applies"):
                stage.active = applies(stage.middleware)
        self._chain.forget_routes()

    def keep_apart(self, middleware: Iterable[Middleware]) -> None:
        """Choose the middleware that gets the parts of what the protocol has joined."""
        stages = frozenset(each._stage for each in middleware)
        for direction in self._chain.directions:
            direction.apart = stages

    @property
    def active(self) -> list[Middleware]:
        return [s.middleware for s in self._chain.stages if s.active and not s.broken]

    @contextlib.contextmanager
    def isolating(self, middleware: Middleware, hook: str) -> Iterator[None]:
        """Treat an exception in the block as this middleware's fault: log it and go on."""
        try:
            yield
        except Exception as error:
            middleware._stage.fault(hook, error)
            middleware._stage.broken |= middleware._stage.fails_closed

    async def _start(self, stage: Stage) -> None:
        middleware = stage.middleware
        try:
            await middleware.start()
        except Exception as error:
            self._leave_out(stage, "start", error)
        else:
            if type(middleware).run is not Middleware.run:
                stage.start_soon(middleware.run)

    def _leave_out(self, stage: Stage, where: str, error: Exception) -> None:
        if stage.fails_closed:
            reason = f"The guard {stage.middleware.name!r} can't start: {describe(error)}"
            raise UserError(reason) from error
        stage.fault(where, error)
        stage.broken = True
        self._chain.forget_routes()

    def _catalogue(self, toward: Side) -> dict[str | None, type[Message]]:
        """The class for each topic that travels toward a side."""
        kinds = {
            kind.topic(): _parsed_as(kind)
            for kind in self._chain.protocol.messages
            if kind.topic() and kind.toward is toward
        }
        for handler in self._chain.directions[toward].handlers:
            for kind in map(_parsed_as, handler.accepts):
                topic = kind.topic()
                if topic and kind.toward is toward and kinds.setdefault(topic, kind) is not kind:
                    other = f"{kinds[topic].__module__}.{kinds[topic].__name__}"
                    mistake = f"{kind.__name__} and {other} both stand for {topic}"
                    mistake += "; use the same class in both"
                    self._leave_out(handler.stage, handler.name, MiddlewareError(mistake))
        return kinds


def _parsed_as(kind: type[Message]) -> type[Message]:
    """The class that frames of this kind's topic arrive as.

    A subclass that inherits its topic marks a message that some middleware has made or recognised,
    so nothing arrives as one.
    """
    if topic := kind.topic():
        for base in reversed(kind.__mro__):
            if (
                getattr(base, "toward", None) is kind.toward
                and issubclass(base, Message)
                and base.topic() == topic
            ):
                return base
    return kind


@contextlib.asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks are cancelled when the block ends.

    The block's own exception comes out as it is, not in a group, so callers can catch it.
    """
    failure = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except Exception as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure
