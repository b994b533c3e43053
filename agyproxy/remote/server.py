"""ACP on a WebSocket, with a chain and an agent for each connection."""

import contextlib
import logging
import secrets
import ssl
from collections.abc import AsyncIterator, Callable, Mapping

import attrs
import trio

from agyproxy.acp.proxy import Proxy
from agyproxy.acp.requests import NewSession
from agyproxy.bus import open_background
from agyproxy.bus.frames import MAX_LINE_BYTES
from agyproxy.errors import UserError
from agyproxy.remote.handshake import PATH, PING_SECONDS, Address, Hello, Welcome, connection_id
from agyproxy.remote.listener import HttpRequest, Listener
from agyproxy.remote.streams import (
    BUFFER_BYTES,
    GRACE_SECONDS,
    PlainStream,
    RemoteStream,
    ResumableStream,
)
from agyproxy.transports.loopback import HttpError, is_loopback

log = logging.getLogger("agyproxy")

_MIN_PUBLIC_TOKEN_LENGTH = 16
_ENDINGS_KEPT = 256
_SECONDS_TO_SHUT_DOWN = 5
_SHUTTING_DOWN = "The server was shut down."
_STARTED_ANEW = "The client has started anew."
_TAKEN_OVER = "The link was down, and another client has opened a session of this one."
#: How long a stopped agent's last output waits for its client. A laptop may sleep for days.
_SECONDS_TO_KEEP_OUTPUT = 7 * 24 * 3600
_SECONDS_BETWEEN_LOOKS = 0.2
_CLIENT_LEFT = "The client has left."


@attrs.frozen
class Limits:
    """Durations are seconds."""

    connections: int = 64
    grace: float = GRACE_SECONDS
    buffer_bytes: int = BUFFER_BYTES
    message_bytes: int = MAX_LINE_BYTES
    handshake: float = 10
    ping: float = PING_SECONDS


@attrs.frozen(eq=False)
class _Connection:
    id: str
    stream: RemoteStream
    #: Set when its agent is gone.
    over: trio.Event = attrs.Factory(trio.Event)

    def give_up(self, reason: str) -> None:
        """Stop its agent, but keep what that has written."""
        if isinstance(self.stream, ResumableStream):
            self.stream.lapse(reason)


class Server:
    """`make_proxy` is called for each connection. `fixes` describes its chain to `connect`."""

    _nursery: trio.Nursery

    def __init__(
        self,
        make_proxy: Callable[[Hello], Proxy],
        token: str,
        *,
        fixes: Mapping[str, str | None] | None = None,
        tls: ssl.SSLContext | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._make_proxy, self._token, self._tls = make_proxy, token, tls
        self._fixes = dict(fixes or {})
        self._limits = limits or Limits()
        self._connections: dict[str, _Connection] = {}
        self._proxies: dict[_Connection, Proxy] = {}
        self._endings: dict[str, str] = {}
        self._closing = False

    @contextlib.asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[Address]:
        """Serve during the block. However it is left, clients are told and agents stopped."""
        sockets = await self._bind(host, port)
        limits = self._limits
        listener = Listener(
            self._answer,
            self._tls,
            handshake=limits.handshake,
            ping=limits.ping,
            message_bytes=limits.message_bytes,
        )
        shielded = trio.CancelScope(shield=True)

        async def serve() -> None:
            with shielded:
                async with trio.open_nursery() as self._nursery:
                    await listener.serve(sockets)

        async with open_background() as nursery:
            nursery.start_soon(serve)
            try:
                yield Address(host, sockets[0].socket.getsockname()[1], bool(self._tls))
            finally:
                with trio.move_on_after(_SECONDS_TO_SHUT_DOWN, shield=True):
                    await self._shut_down()
                shielded.cancel()

    async def _bind(self, host: str, port: int) -> list[trio.SocketListener]:
        if not is_loopback(host):
            if not self._tls:
                raise UserError(
                    f"Other machines could reach {host!r}, so it needs TLS. Give --cert and --key, "
                    "or stay on 127.0.0.1 and use an SSH tunnel."
                )
            if len(self._token) < _MIN_PUBLIC_TOKEN_LENGTH:
                raise UserError(
                    f"Other machines could reach {host!r}, so the token needs at least "
                    f"{_MIN_PUBLIC_TOKEN_LENGTH} characters. Give none, and one is made for you."
                )
        try:
            numeric = "127.0.0.1" if host.lower() == "localhost" else host
            return await trio.open_tcp_listeners(port, host=numeric)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", error)
            raise UserError(f"Can't listen on port {port} of {host}: {reason}.") from None

    async def _shut_down(self) -> None:
        self._closing = True
        async with trio.open_nursery() as nursery:
            for connection in self._connections.values():
                nursery.start_soon(connection.stream.close, _SHUTTING_DOWN)
                nursery.start_soon(connection.over.wait)

    async def _answer(self, request: HttpRequest) -> None:
        hello = self._admit(request)
        if request.method == "DELETE" and hello and hello.key:
            self._find(hello.key).stream.fail(_CLIENT_LEFT)
            await request.respond(202, headers=[(b"connection", b"close")])
            return
        if request.scope["type"] != "websocket":
            raise HttpError(426, "Open a WebSocket here.", [(b"upgrade", b"websocket")])
        if hello and hello.key:
            key, connection = hello.key, self._find(hello.key)
            if hello.given_up:
                connection.give_up(_STARTED_ANEW)
        else:
            if hello and (old := self._connections.get(connection_id(hello.replaces or ""))):
                # Two agents must not have one session open.
                old.give_up(_STARTED_ANEW)
                await old.over.wait()
            key = secrets.token_urlsafe(32)
            connection = self._open(key, hello)
        headers = [(b"acp-connection-id", connection.id.encode())]
        if hello:
            limits = self._limits
            headers.append(Welcome(key, limits.grace, limits.ping, self._fixes).to_header())
        try:
            await connection.stream.carry(await request.accept(headers))
        finally:
            if not hello:
                connection.stream.fail(_CLIENT_LEFT)

    def _admit(self, request: HttpRequest) -> Hello | None:
        origin, host = request.header("origin"), request.header("host")
        # Some clients that aren't browsers name the server itself.
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise HttpError(403, "This server takes no requests from web pages.")
        if not request.has_bearer(self._token):
            challenge = (b"www-authenticate", b"Bearer")
            raise HttpError(401, "The bearer token is missing or wrong.", [challenge])
        if request.path != PATH:
            raise HttpError(404, f"The agent is at {PATH}.")
        try:
            return Hello.parse(value) if (value := request.header(Hello.name)) else None
        except UserError as error:
            raise HttpError(400, str(error)) from None

    def _find(self, key: str) -> _Connection:
        id = connection_id(key)
        if connection := self._connections.get(id):
            if connection.stream.failure:
                raise HttpError(410, connection.stream.failure)
            return connection
        unknown = "The server no longer knows the connection. It may have been restarted."
        raise HttpError(410, self._endings.get(id, unknown))

    def _open(self, key: str, hello: Hello | None) -> _Connection:
        limits = self._limits
        if self._closing:
            raise HttpError(503, _SHUTTING_DOWN)
        if sum(not each.over.is_set() for each in self._connections.values()) >= limits.connections:
            raise HttpError(503, f"All of its {limits.connections} connections are in use.")
        stream: RemoteStream = PlainStream()
        if hello:
            stream = ResumableStream(
                grace=limits.grace, ping=limits.ping, buffer=limits.buffer_bytes
            )
        connection = _Connection(connection_id(key), stream)
        self._connections[connection.id] = connection
        self._nursery.start_soon(self._run, connection, hello or Hello())
        return connection

    async def _run(self, connection: _Connection, hello: Hello) -> None:
        stream, name, reason = connection.stream, connection.id[:8], _CLIENT_LEFT
        log.info("Connection %s has opened.", name)
        try:
            async with open_background() as nursery:
                self._proxies[connection] = self._make_proxy(hello)
                if isinstance(stream, ResumableStream):
                    nursery.start_soon(stream.expire)
                    nursery.start_soon(self._give_way, stream, self._proxies[connection])
                await self._proxies[connection].serve(stream)
        except UserError as error:
            reason = str(error)
        except Exception:
            log.exception("Connection %s has failed.", name)
            reason = "The server has failed; its log has the details."
        self._proxies.pop(connection, None)
        if isinstance(stream, ResumableStream) and stream.lapsed:
            reason = stream.lapsed
            await self._keep_output(connection, stream)
        await stream.close(reason)
        del self._connections[connection.id]
        self._endings[connection.id] = stream.failure or reason
        if len(self._endings) > _ENDINGS_KEPT:
            del self._endings[next(iter(self._endings))]
        log.info("Connection %s has ended. %s", name, stream.failure)
        connection.over.set()

    async def _give_way(self, stream: ResumableStream, proxy: Proxy) -> None:
        """Stop an agent without a link once another has its session, and its own work is done."""
        while True:
            await stream.until_unlinked()
            await trio.sleep(_SECONDS_BETWEEN_LOOKS)
            ours = proxy.view.sessions
            reopened = (
                session.id in ours
                and session.opened_by
                and not isinstance(session.opened_by, NewSession)
                for connection, other in self._proxies.items()
                if other is not proxy and _has_link(connection.stream)
                for session in other.view.sessions.values()
            )
            working = (each.turns and not each._waits_for_editor for each in ours.values())
            if not stream.linked and any(reopened) and not any(working):
                stream.lapse(_TAKEN_OVER)

    async def _keep_output(self, connection: _Connection, stream: ResumableStream) -> None:
        connection.over.set()
        kept = [each for each in self._connections.values() if each.over.is_set()]
        for oldest in kept[: -self._limits.connections]:
            oldest.stream.fail("The link was down for too long.")
        await stream.keep_rest(_SECONDS_TO_KEEP_OUTPUT)


def _has_link(stream: RemoteStream) -> bool:
    return stream.linked if isinstance(stream, ResumableStream) else not stream.failure
