"""Opening one WebSocket to a server."""

import contextlib
import functools
import logging
import ssl
from pathlib import Path

import attrs
import trio
import trio_websocket
from wsproto.utilities import ProtocolError

from agyproxy.bus.frames import MAX_LINE_BYTES
from agyproxy.errors import UserError
from agyproxy.remote.credentials import client_tls
from agyproxy.remote.handshake import MISSED_PINGS, PING_SECONDS, Address, Hello, Welcome
from agyproxy.remote.ledger import CHUNK_BYTES
from agyproxy.remote.streams import LinkClosed

log = logging.getLogger("agyproxy")

_SECONDS_TO_OPEN = 15


class Refused(UserError):
    """The server answered, but not with a WebSocket."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@attrs.frozen(slots=False)
class Dialer:
    address: Address
    token: str | None = attrs.field(default=None, repr=False)
    #: The certificates to trust in place of the system's.
    authorities: Path | None = None
    ping: float = PING_SECONDS

    async def dial(self, nursery: trio.Nursery, hello: Hello) -> "Dialed":
        """Raises `UserError`. The socket's tasks run in `nursery` until it is gone."""
        reason = f"it did not answer within {_SECONDS_TO_OPEN} s"
        try:
            with trio.move_on_after(_SECONDS_TO_OPEN):
                socket: Dialed = await nursery.start(self._hold, hello)
                return socket
        except OSError as error:
            cause = error.__cause__
            first = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause or error
            reason = getattr(first, "strerror", None) or str(first)
        except trio.BrokenResourceError as error:
            reason = f"TLS failed ({error.__cause__})"
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                problem = error.__cause__.verify_message.rstrip(".")
                reason = f"its certificate is refused ({problem}). --ca-file names whom to trust"
        raise UserError(f"Can't connect to {self.address}: {reason}.")

    def headers(self, hello: Hello) -> list[tuple[bytes, bytes]]:
        bearer = [(b"authorization", f"Bearer {self.token}".encode())] if self.token else []
        return [*bearer, hello.to_header()]

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return client_tls(self.authorities)

    async def _hold(self, hello: Hello, task_status: trio.TaskStatus["Dialed"]) -> None:
        address, opened, rejection = self.address, False, None
        tcp = await trio.open_tcp_stream(address.host, address.port)
        with tcp.socket:
            wire = _WatchedStream(await self._secured(tcp), self.ping * MISSED_PINGS)
            try:
                async with trio.open_nursery() as nursery:
                    wire.scope = nursery.cancel_scope
                    websocket = await trio_websocket.wrap_client_stream(
                        nursery,
                        wire,  # type: ignore[arg-type]
                        address.authority,
                        address.resource,
                        extra_headers=self.headers(hello),
                        message_queue_size=4,
                        max_message_size=MAX_LINE_BYTES,
                        receive_buffer_size=4 * CHUNK_BYTES,
                    )
                    opened = True
                    task_status.started(Dialed(websocket, nursery.cancel_scope))
                    while True:
                        await trio.sleep(self.ping)
                        await websocket.ping()
            except* trio_websocket.ConnectionRejected as group:
                rejection = group.exceptions[0]
            except* Exception as group:
                # When a peer talks nonsense, trio-websocket lets its parsers' errors through.
                log.debug("The link has ended with %s.", type(group.exceptions[0]).__name__)
        if isinstance(rejection, trio_websocket.ConnectionRejected):
            raise self._refusal(rejection)
        if not opened:
            hint = "" if address.secure else "; if it uses TLS, write wss://"
            raise ConnectionError(f"the WebSocket handshake broke off{hint}")

    async def _secured(self, tcp: trio.SocketStream) -> trio.abc.Stream:
        if not self.address.secure:
            return tcp
        host = self.address.host
        stream = trio.SSLStream(tcp, self._tls, server_hostname=host, https_compatible=True)
        await stream.do_handshake()
        return stream

    def _refusal(self, rejection: trio_websocket.ConnectionRejected) -> Refused:
        status, text = rejection.status_code, (rejection.body or b"").decode(errors="replace")
        if self.token:
            text = text.replace(self.token, "[token]")
        text = " ".join(text[:300].split())
        if status == 401:
            problem = "refused the token" if self.token else "needs a token"
            text = f"{self.address} {problem}. Put the server's in AGYPROXY_TOKEN or --token-file."
        elif status != 410:
            text = f"{self.address} refused the connection (HTTP {status}). {text}".strip()
        return Refused(status, text)


class Dialed:
    """The client's `Socket`."""

    def __init__(
        self, websocket: trio_websocket.WebSocketConnection, scope: trio.CancelScope
    ) -> None:
        self._websocket, self._scope = websocket, scope

    def welcome(self) -> Welcome | None:
        """None if the server is not agyproxy. An unreadable one raises `UserError`."""
        value = dict(self._websocket.handshake_headers).get(Welcome.name.encode())
        return None if value is None else Welcome.parse(value)

    async def send(self, message: str | bytes) -> None:
        try:
            await self._websocket.send_message(message)
        except (trio_websocket.ConnectionClosed, ProtocolError):
            raise LinkClosed from None

    async def receive(self) -> str | bytes:
        try:
            return await self._websocket.get_message()
        except trio_websocket.ConnectionClosed as closed:
            raise LinkClosed((closed.reason and closed.reason.reason) or "") from None

    async def close(self, reason: str) -> None:
        with contextlib.suppress(ProtocolError):
            await self._websocket.aclose(reason=reason)

    def abort(self) -> None:
        self._scope.cancel()


class _WatchedStream(trio.abc.Stream):
    """Cancels `scope` when the stream ends or falls silent.

    trio-websocket would wait for ever for the end of a handshake that was cut short.
    """

    def __init__(self, stream: trio.abc.Stream, patience: float) -> None:
        self.scope = trio.CancelScope()
        self._stream, self._patience = stream, patience
        self._silence = trio.CancelScope()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data: bytes | bytearray = b""
        with (
            trio.CancelScope(deadline=trio.current_time() + self._patience) as self._silence,
            contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError),
        ):
            data = await self._stream.receive_some(max_bytes)
        if not data:
            self.scope.cancel()
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data)
        try:
            for start in range(0, len(view), 2 * CHUNK_BYTES):
                if start:
                    # No ping can pass a long message, but a link that takes more of it is alive.
                    self._silence.deadline = trio.current_time() + self._patience
                await self._stream.send_all(view[start : start + 2 * CHUNK_BYTES])
        except trio.BrokenResourceError:
            self.scope.cancel()
            raise

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self.scope.cancel()
        await trio.lowlevel.checkpoint()
