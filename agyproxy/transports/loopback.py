"""An HTTP server that only programs on this machine can use.

Any web page can make a browser call a loopback port, so a request is refused if it carries an
`Origin`, or a `Host` other than ours. Other users of the machine can connect too: keep a secret
in the path or ask for a bearer token.
"""

import contextlib
import functools
import hmac
import importlib
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from typing import Any

import trio

from agyproxy.bus import open_background

__all__ = ["MAX_BODY_BYTES", "Exchange", "Headers", "HttpError", "Server", "is_loopback"]

MAX_BODY_BYTES = 16 * 2**20
_SECONDS_TO_SEND_A_BODY = 30

Headers = Iterable[tuple[bytes, bytes]]

_log = logging.getLogger("agyproxy.http")


def is_loopback(host: str) -> bool:
    """Whether a host, as it is written, is this machine. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class HttpError(Exception):
    """Raise it in a handler, before responding, to refuse the request."""

    def __init__(self, status: int, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.status, self.text, self.headers = status, text, headers


class Exchange:
    """One request, or one WebSocket, and the means to answer it."""

    def __init__(
        self,
        scope: dict[str, Any],
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
        max_body: int,
    ) -> None:
        #: The three arguments of an ASGI application.
        self.scope, self.receive, self.send = scope, receive, send
        self.method: str = scope.get("method", "GET")
        self.path: str = scope["path"]
        self.headers: list[tuple[bytes, bytes]] = list(scope["headers"])
        #: Whether the response has begun.
        self.started = False
        self._ending = False
        self._max_body = max_body
        self._body: bytes | None = None

    def header(self, name: str) -> str | None:
        """The value of a header, by its lower-case name. Repeated ones are joined by commas."""
        values = [value for key, value in self.headers if key == name.encode()]
        return b", ".join(values).decode("latin-1") if values else None

    def has_bearer(self, token: str) -> bool:
        scheme, _, given = (self.header("authorization") or "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())

    async def read(self) -> bytes:
        """The whole body. One that is too large, too slow or cut short raises `HttpError`."""
        if self._body is None:
            with trio.move_on_after(_SECONDS_TO_SEND_A_BODY):
                self._body = await self._read()
        if self._body is None:
            raise HttpError(408, "The body took too long to arrive.")
        return self._body

    async def _read(self) -> bytes:
        body, promised = bytearray(), int(self.header("content-length") or 0)
        while max(promised, len(body)) <= self._max_body:
            event = await self.receive()
            if event["type"] != "http.request":
                raise HttpError(400, "Expected an HTTP request with a whole body.")
            body += event["body"]
            if not event["more_body"] and len(body) <= self._max_body:
                return bytes(body)
        raise HttpError(413, f"The body is larger than {self._max_body} bytes.")

    async def start(self, status: int, headers: Headers = ()) -> None:
        """Begin a response that is streamed with `write` and finished with `end`."""
        self.started = True
        await self._send_response("start", status=status, headers=list(headers))

    async def write(self, data: bytes) -> None:
        await self._send_response("body", body=data, more_body=True)

    async def end(self, data: bytes = b"") -> None:
        self._ending = True
        await self._send_response("body", body=data, more_body=False)

    async def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.end(body)

    async def _send_response(self, part: str, **members: object) -> None:
        prefix = "websocket." if self.scope["type"] == "websocket" else ""
        await self.send({"type": f"{prefix}http.response.{part}", **members})

    @contextlib.asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """A block that is cancelled when the client leaves. Read the body before it."""

        async def watch() -> None:
            await self._discard_input()
            # The end of our own response is reported in the same way, and must not be cut short.
            if not self._ending:
                nursery.cancel_scope.cancel()

        async with open_background() as nursery:
            nursery.start_soon(watch)
            yield

    async def hand_to(self, app: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        """Let an ASGI application answer an HTTP request, whose body stays bounded."""
        unread = [{"type": "http.request", "body": await self.read(), "more_body": False}]

        async def receive() -> Any:
            return unread.pop() if unread else await self.receive()

        await app(self.scope, receive, self.send)

    async def _discard_input(self) -> None:
        while not (await self.receive())["type"].endswith(".disconnect"):
            pass

    async def _refuse(self, error: HttpError) -> None:
        # Hypercorn can't close a connection while it has unread input queued for us.
        async with open_background() as nursery:
            nursery.start_soon(self._discard_input)
            headers = [(b"content-type", b"text/plain; charset=utf-8"), *error.headers]
            await self.respond(error.status, error.text.encode(), headers)


class Server:
    """Listens on 127.0.0.1 from the moment it is made, and answers while `serve` runs.

    `port` 0 takes a free one. `origins` are the web pages that may call, if any. A port that
    can't be had raises `OSError`.
    """

    def __init__(
        self,
        handle: Callable[[Exchange], Awaitable[None]],
        *,
        port: int = 0,
        origins: Collection[str] = (),
        max_body: int = MAX_BODY_BYTES,
    ) -> None:
        self._handle = handle
        self._origins = origins
        self._max_body = max_body
        self._socket = socket.create_server(("127.0.0.1", port))
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    @staticmethod
    def preload() -> None:
        """Import now what `serve` would import at the first request."""
        importlib.import_module("agyproxy.transports._http_connection")

    async def serve(self) -> None:
        """Serve until cancelled. A handler's exception is logged and fails its request alone."""
        # Hypercorn is slow to import, and many a server is never called.
        try:
            await trio.lowlevel.wait_readable(self._socket)
        except BaseException:
            self._socket.close()
            raise
        import hypercorn

        from agyproxy.transports._http_connection import speak_http

        config = hypercorn.Config()
        config.errorlog = _log
        config.include_server_header = False
        # Longer than clients keep an idle connection, so none is closed just as it is reused.
        config.keep_alive_timeout = 120
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket))
        await trio.serve_listeners(functools.partial(speak_http, self._app, config), [listener])

    async def _app(self, scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange(scope, receive, send, self._max_body)
        try:
            host, origin = exchange.header("host") or "", exchange.header("origin")
            if host.lower() not in (f"127.0.0.1:{self.port}", f"localhost:{self.port}"):
                raise HttpError(421, "This server answers only to its loopback address.")
            if origin is not None and origin not in self._origins:
                raise HttpError(403, "This server takes no requests from that web page.")
            await self._handle(exchange)
        except HttpError as error:
            await exchange._refuse(error)
