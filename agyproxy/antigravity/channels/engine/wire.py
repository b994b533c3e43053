"""One engine process: a small protobuf each way on its pipes, then JSON on a WebSocket."""

import contextlib
import logging
import re
import struct
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import orjson
import trio
import trio_websocket

from agyproxy.antigravity.channels.engine.engines import Engines
from agyproxy.bus import JSON, open_background
from agyproxy.transports.launch import AgentProcess
from agyproxy.transports.log import read_log

_LOOPBACK = "127.0.0.1"
#: The answer to the configuration holds the whole history.
_MAX_MESSAGE_BYTES = 2**30
_SECONDS_TO_LEAVE = 1

_log = logging.getLogger("agyproxy.engine")


class EngineLostError(Exception):
    """The engine ended or hung up. The argument is what it said last."""


class Wire:
    def __init__(self, socket: trio_websocket.WebSocketConnection, pid: int | None) -> None:
        self._socket = socket
        #: The engine's process id, where the system tells it.
        self.pid = pid

    async def send(self, message: JSON) -> None:
        """If the engine is gone, that shows in `receive`."""
        with contextlib.suppress(trio_websocket.ConnectionClosed):
            await self._socket.send_message(orjson.dumps(message).decode())

    async def receive(self) -> JSON | None:
        """The next event, or None once the engine has hung up."""
        try:
            event: JSON = orjson.loads(await self._socket.get_message())
        except trio_websocket.ConnectionClosed:
            return None
        return event


@contextlib.asynccontextmanager
async def running(
    engines: Engines, storage: Path, said: Callable[[str], None]
) -> AsyncIterator[Wire]:
    """Afterwards the engine is gone, with all that it started. `said` gets the lines of its log."""

    def log_line(line: bytes) -> None:
        text = line.decode(errors="replace").rpartition("] ")[2].strip()[:500]
        _log.debug("%s", text)
        said(text)

    async with engines.start() as process, open_background() as nursery:
        logged = trio.Event()
        nursery.start_soon(read_log, process.stderr, log_line, logged)
        async with contextlib.AsyncExitStack() as stack:
            try:
                port, key = await _greet(process, storage)
                stream = await trio.open_tcp_stream(_LOOPBACK, port)
                stack.push_async_callback(trio.aclose_forcefully, stream)
                socket = await trio_websocket.wrap_client_stream(
                    nursery,
                    stream,
                    f"{_LOOPBACK}:{port}",
                    "/",
                    extra_headers=[(b"x-goog-api-key", key)],
                    max_message_size=_MAX_MESSAGE_BYTES,
                    receive_buffer_size=2**16,
                )
            except (OSError, trio.BrokenResourceError, trio_websocket.HandshakeError):
                with trio.move_on_after(_SECONDS_TO_LEAVE):
                    await logged.wait()
                raise EngineLostError(f"exit status {await process.stop()}") from None
            yield Wire(socket, getattr(process, "pid", None))
        # A kill in the middle of a write can leave the conversation with an unfinished step.
        await process.close_input()
        with trio.move_on_after(_SECONDS_TO_LEAVE):
            await process.wait()


async def _greet(process: AgentProcess, storage: Path) -> tuple[int, bytes]:
    """Tell it where to store and listen, and get its port and the key to its socket.

    These four fields are coded by hand, as the protobuf library would cost 3 MB for them.
    """
    message = _field(1, bytes(storage)) + _field(3, _LOOPBACK.encode())
    await process.stdio.send_all(struct.pack("<I", len(message)) + message)
    answer = b""
    while len(answer) < 4 or len(answer) < 4 + struct.unpack_from("<I", answer)[0]:
        if not (data := await process.stdio.receive_some()):
            raise trio.BrokenResourceError
        answer += data
    if not (found := re.fullmatch(rb"(?s)\x08([\x80-\xff]*.)\x12[\x80-\xff]*.(.+)", answer[4:])):
        raise trio.BrokenResourceError
    return sum((byte & 127) << 7 * n for n, byte in enumerate(found[1])), found[2]


def _field(number: int, value: bytes) -> bytes:
    """A string field, with its length in two bytes."""
    return bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value
