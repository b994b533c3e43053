"""Accepting sockets, and having hypercorn speak HTTP and WebSocket on each.

`hypercorn.trio.serve` keeps its sockets to itself, and shields their writes from cancellation. We
have to drop one whose peer has vanished, and to limit those that have yet to authenticate.
"""

import functools
import logging
import math
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import hypercorn
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from agyproxy.bus import open_background
from agyproxy.remote.handshake import MISSED_PINGS
from agyproxy.remote.streams import LinkClosed
from agyproxy.transports.loopback import Exchange, Headers, HttpError

log = logging.getLogger("agyproxy")

#: How many sockets may be in their handshake. A further one takes the place of the oldest.
MAX_HANDSHAKES = 128


class HttpRequest(Exchange):
    """A request. Once it is accepted, a `Socket`."""

    def __init__(self, scope: Any, receive: Any, send: Any, connection: "_Connection") -> None:
        super().__init__(scope, receive, send, max_body=0)
        self._connection = connection

    async def accept(self, headers: Headers) -> "_Accepted":
        self._connection.settle()
        await self.send({"type": "websocket.accept", "headers": list(headers)})
        return _Accepted(self, self._connection.abort)


class _Accepted:
    def __init__(self, exchange: Exchange, abort: Callable[[], None]) -> None:
        self._exchange, self._abort = exchange, abort

    async def send(self, message: str | bytes) -> None:
        kind = "text" if isinstance(message, str) else "bytes"
        await self._exchange.send({"type": "websocket.send", kind: message})

    async def receive(self) -> str | bytes:
        while (event := await self._exchange.receive())["type"] != "websocket.disconnect":
            message: str | bytes | None = event.get("text") or event.get("bytes")
            if message:
                return message
        raise LinkClosed

    async def close(self, reason: str) -> None:
        await self._exchange.send({"type": "websocket.close", "code": 1001, "reason": reason})

    def abort(self) -> None:
        self._abort()


class _Connection:
    """One TCP connection. It is dropped if it doesn't `settle` in time."""

    def __init__(self, unsettled: dict["_Connection", None], seconds: float) -> None:
        self.scope = trio.CancelScope(deadline=trio.current_time() + seconds)
        self._unsettled = unsettled
        if len(unsettled) >= MAX_HANDSHAKES:
            next(iter(unsettled)).abort()
        unsettled[self] = None

    def settle(self) -> None:
        self.scope.deadline = math.inf
        self._unsettled.pop(self, None)

    def abort(self) -> None:
        self.settle()
        self.scope.cancel()


class Listener:
    """`handle` accepts a request, responds, or raises `HttpError`."""

    def __init__(
        self,
        handle: Callable[[HttpRequest], Awaitable[None]],
        tls: ssl.SSLContext | None,
        *,
        handshake: float,
        ping: float,
        message_bytes: int,
    ) -> None:
        self._handle, self._tls, self._handshake = handle, tls, handshake
        self._unsettled: dict[_Connection, None] = {}
        config = self._config = hypercorn.Config()
        config.errorlog = logging.getLogger("agyproxy.http")
        config.include_server_header = False
        config.keep_alive_timeout = config.ssl_handshake_timeout = handshake
        config.websocket_max_message_size = message_bytes
        config.websocket_ping_interval = ping
        config.read_timeout = math.ceil(ping * MISSED_PINGS)

    async def serve(self, sockets: list[trio.SocketListener]) -> NoReturn:
        await trio.serve_listeners(self._serve_one, sockets)

    async def _serve_one(self, stream: trio.SocketStream) -> None:
        connection = _Connection(self._unsettled, self._handshake)
        async with open_background() as nursery:
            nursery.start_soon(self._speak_http, stream, connection)
            try:
                with connection.scope:
                    await trio.sleep_forever()
            finally:
                connection.abort()
                stream.socket.close()

    async def _speak_http(self, tcp: trio.SocketStream, connection: _Connection) -> None:
        stream: Any = tcp
        if self._tls:
            stream = trio.SSLStream(tcp, self._tls, server_side=True, https_compatible=True)
        app = ASGIWrapper(functools.partial(self._app, connection))
        try:
            await TCPServer(app, self._config, WorkerContext(None), {}, stream).run()
        except Exception as error:
            # One client's nonsense must not end the others' work. The text might quote a header.
            log.debug("Dropped a socket after %s.", type(error).__name__)
        connection.abort()

    async def _app(self, connection: _Connection, scope: Any, receive: Any, send: Any) -> None:
        request = HttpRequest(scope, receive, send, connection)
        try:
            if scope["http_version"] != "1.1":
                raise HttpError(505, "This server speaks HTTP/1.1.")
            await self._handle(request)
        except HttpError as error:
            headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"connection", b"close")]
            await request.respond(error.status, error.text.encode(), [*headers, *error.headers])
