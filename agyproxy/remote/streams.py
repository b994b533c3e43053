"""WebSockets as the byte streams that a proxy reads and writes."""

import abc
import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from agyproxy.bus import Lines, open_background
from agyproxy.bus.frames import MAX_LINE_BYTES
from agyproxy.remote.handshake import MISSED_PINGS
from agyproxy.remote.ledger import CHUNK_BYTES, WINDOW_BYTES, Ledger, ProtocolError

BUFFER_BYTES = 64 * 2**20
GRACE_SECONDS = 600.0

_BATCH_BYTES = 4 * CHUNK_BYTES
_SECONDS_TO_SAY_GOODBYE = 1
#: A wait for the link is counted in this many steps. A machine's sleep costs it only one of them.
_STEPS = 20


class LinkClosed(Exception):
    """The WebSocket is gone. The text is the reason that the other end gave, if any."""


class Socket(Protocol):
    """An open WebSocket. `send` and `receive` raise `LinkClosed`."""

    async def send(self, message: str | bytes) -> None: ...

    async def receive(self) -> str | bytes: ...

    async def close(self, reason: str) -> None:
        """Begin the closing handshake."""

    def abort(self) -> None:
        """Drop it at once, which also wakes a `send` that is stuck."""


class RemoteStream(trio.abc.Stream):
    """A connection to an editor or an agent. Bytes move while `carry` runs."""

    def __init__(self) -> None:
        #: Why nothing more can be sent. What has arrived can still be read.
        self.failure: str | None = None
        self._socket: Socket | None = None
        self._had_socket = False
        self._changed = trio.lowlevel.ParkingLot()

    @abc.abstractmethod
    async def carry(self, socket: Socket) -> None:
        """Use `socket` until it is gone. However this returns, it has been aborted."""

    @abc.abstractmethod
    def finish(self, reason: str = "") -> None:
        """Tell the other end, after all that was written, that nothing follows."""

    @property
    def ending(self) -> str | None:
        """Why nothing more will arrive."""
        return self.failure

    def fail(self, reason: str) -> None:
        """End the connection at once. The first reason stands."""
        self.failure = self.failure or reason
        if self._socket:
            self._socket.abort()
        self._changed.unpark_all()

    async def ended(self) -> None:
        await self._until(lambda: self.ending is not None)

    async def close(self, reason: str) -> None:
        """Give the other end a moment to learn `reason`, and end the connection."""
        self.finish(reason)
        with trio.move_on_after(_SECONDS_TO_SAY_GOODBYE):
            await self._until(lambda: not self._socket and (self._had_socket or self.failure))
        self.fail(reason)

    async def aclose(self) -> None:
        await self.close("The connection was closed.")

    async def wait_send_all_might_not_block(self) -> None:
        await self._until(lambda: self.failure or self._has_room())
        if self.failure:
            raise trio.BrokenResourceError(self.failure)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _BATCH_BYTES):
            await self.wait_send_all_might_not_block()
            self._write(view[start : start + _BATCH_BYTES])
            self._changed.unpark_all()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await self._until(lambda: self._can_read() or self.ending is not None)
        self._changed.unpark_all()
        return self._read(max_bytes or _BATCH_BYTES)

    @abc.abstractmethod
    def _has_room(self) -> bool: ...

    @abc.abstractmethod
    def _write(self, data: memoryview) -> None: ...

    @abc.abstractmethod
    def _can_read(self) -> bool: ...

    @abc.abstractmethod
    def _read(self, most: int) -> bytes: ...

    async def _until(self, condition: Callable[[], object]) -> None:
        if condition():
            await trio.lowlevel.checkpoint()
        while not condition():
            await self._changed.park()

    async def _pump(
        self,
        socket: Socket,
        read: Callable[[Socket], Awaitable[None]],
        write: Callable[[Socket], Awaitable[None]],
    ) -> None:
        async def write_while_open() -> None:
            # The reader notices too, once it has taken what has already arrived.
            with contextlib.suppress(LinkClosed):
                await write(socket)

        self._socket, self._had_socket = socket, True
        async with open_background() as nursery:
            nursery.start_soon(write_while_open)
            try:
                await read(socket)
            finally:
                socket.abort()
                self._socket = None
                self._changed.unpark_all()


class PlainStream(RemoteStream):
    """ACP's own transport: one text message for each line. It ends with its link."""

    def __init__(self, patience: float = GRACE_SECONDS) -> None:
        super().__init__()
        self._patience = patience
        self._outbox, self._inbox = bytearray(), bytearray()
        self._reason: str | None = None

    async def carry(self, socket: Socket) -> None:
        reason = "The link was lost, and the other end can't resume one."
        try:
            await self._pump(socket, self._read_messages, self._write_messages)
        except LinkClosed as closed:
            reason = f"The other end closed the link: {closed}" if str(closed) else reason
        finally:
            self.fail(reason)

    def finish(self, reason: str = "") -> None:
        self._reason = reason
        self._changed.unpark_all()

    def _has_room(self) -> bool:
        return len(self._outbox) < _BATCH_BYTES

    def _write(self, data: memoryview) -> None:
        self._outbox += data

    def _can_read(self) -> bool:
        return bool(self._inbox)

    def _read(self, most: int) -> bytes:
        data = bytes(self._inbox[:most])
        del self._inbox[:most]
        return data

    async def _read_messages(self, socket: Socket) -> None:
        while not self.failure:
            message = await socket.receive()
            # ACP says to ignore binary messages. In JSON, a line end is only ever white space.
            if isinstance(message, str):
                self._inbox += message.replace("\n", " ").replace("\r", " ").encode() + b"\n"
                self._changed.unpark_all()
            if len(self._inbox) >= WINDOW_BYTES:
                # While we don't read, we can't see the other end leave.
                with trio.move_on_after(self._patience) as waiting:
                    await self._until(lambda: self.failure or len(self._inbox) < WINDOW_BYTES)
                if waiting.cancelled_caught:
                    self.fail(f"Messages lay unread for {self._patience:g} s.")

    async def _write_messages(self, socket: Socket) -> None:
        lines = Lines(2 * MAX_LINE_BYTES)
        while self._outbox or self._reason is None:
            await self._until(lambda: self._outbox or self._reason is not None)
            data, self._outbox = bytes(self._outbox), bytearray()
            self._changed.unpark_all()
            for line in lines.feed(data):
                await socket.send(line.decode())
        await socket.close(self._reason)


class ResumableStream(RemoteStream):
    """Goes on over one link after another. Keep `expire` running beside it.

    While there is a link, a slow reader slows the writer. While there is none, writing goes on
    until `buffer` bytes have gathered, which fails the stream, or `grace` seconds have passed.
    Then it lapses: it has ended for whoever uses it, but a later link can still carry the rest.
    """

    def __init__(self, *, grace: float, ping: float, buffer: int = BUFFER_BYTES) -> None:
        super().__init__()
        #: Called with True when a link starts to work, and with False when that one is gone.
        self.on_link: Callable[[bool], object] = lambda linked: None
        #: How many links have worked.
        self.links = 0
        self._grace, self._ping, self._buffer = grace, ping, buffer
        self._ledger = Ledger()
        #: Why it has lapsed.
        self.lapsed: str | None = None
        self._link_changed = trio.lowlevel.ParkingLot()
        self._latest = trio.CancelScope()
        self._one_link = trio.StrictFIFOLock()

    @property
    def ending(self) -> str | None:
        last_words = self._ledger.last_words
        return (self.lapsed or self.failure) if last_words is None else last_words

    @property
    def finished_there(self) -> bool:
        return self._ledger.last_words is not None

    @property
    def linked(self) -> bool:
        return self._ledger.linked

    async def until_unlinked(self) -> None:
        while self.linked:
            await self._link_changed.park()

    async def expire(self) -> None:
        """Let the stream lapse once it has been without a link for too long."""
        # Until a first frame has come, the other end may not even know that it is connected.
        await self._down_for(self._ping * MISSED_PINGS)
        self.lapse(f"The link was down for more than {self._grace:g} s.")

    def lapse(self, reason: str) -> None:
        self.lapsed = self.lapsed or reason
        self.finish(reason)

    async def keep_rest(self, seconds: float) -> None:
        """After a lapse: wait until the other end has had its chance to fetch what it missed."""

        async def give_up() -> None:
            await self._down_for(seconds)
            self.fail(self.lapsed or "")

        async with open_background() as nursery:
            nursery.start_soon(give_up)
            await self._until(lambda: self.failure or not (self._ledger.kept or self._socket))

    def rest(self) -> "ResumableStream":
        """After a lapse: a stream from which to read what has not been read from this one."""
        rest = ResumableStream(grace=self._grace, ping=self._ping)
        rest._ledger, self._ledger = self._ledger, Ledger()
        return rest

    async def _down_for(self, at_first: float) -> None:
        """Wait out a time without a link: `at_first`, or `grace` once a link has come and gone."""
        seconds, steps, links = at_first, 0, self.links
        while steps < _STEPS:
            with trio.move_on_after(math.inf if self.linked else seconds / _STEPS):
                await self._link_changed.park()
            steps += 1
            if self.linked or self.links != links:
                seconds, steps, links = self._grace, -1 if self.linked else 0, self.links

    async def carry(self, socket: Socket) -> None:
        """An earlier link is dropped: only the other end may have noticed that it is dead."""
        self._latest.cancel()
        try:
            with trio.CancelScope() as self._latest, contextlib.suppress(LinkClosed):
                async with self._one_link:
                    try:
                        await self._pump(socket, self._read_frames, self._write_frames)
                    finally:
                        self._unlink()
        except ProtocolError as error:
            self.fail(f"The other end sent {error}.")
        finally:
            socket.abort()

    def _unlink(self) -> None:
        if self._ledger.linked:
            self._link_changed.unpark_all()
            self.on_link(False)
        self._ledger.unlink()
        self._changed.unpark_all()

    def finish(self, reason: str = "") -> None:
        self._ledger.finish(reason)
        self._changed.unpark_all()

    def _has_room(self) -> bool:
        return bool(self.lapsed) or not self._socket or self._ledger.unsent < _BATCH_BYTES

    def _write(self, data: memoryview) -> None:
        self._ledger.write(data)
        if not self._socket and self._ledger.kept > self._buffer:
            size = f"{self._buffer / 2**20:g} MiB"
            self.fail(f"More than {size} of messages gathered while the link was down.")

    def _can_read(self) -> bool:
        return bool(self._ledger.unread) and not self.lapsed

    def _read(self, most: int) -> bytes:
        return b"" if self.lapsed else self._ledger.read(most)

    async def _read_frames(self, socket: Socket) -> None:
        with trio.CancelScope() as silence:
            while not self.failure:
                silence.deadline = trio.current_time() + self._ping * MISSED_PINGS
                frame, was_linked = await socket.receive(), self._ledger.linked
                if isinstance(frame, str):
                    raise ProtocolError("text in place of a frame")
                self._ledger.receive(frame)
                self._changed.unpark_all()
                if not was_linked:
                    self._link_changed.unpark_all()
                    self.links += 1
                    self.on_link(True)

    async def _write_frames(self, socket: Socket) -> None:
        while True:
            frame = self._ledger.next_frame()
            if frame is None:
                with trio.move_on_after(self._ping):
                    while (frame := self._ledger.next_frame()) is None:
                        await self._changed.park()
            self._changed.unpark_all()
            await socket.send(frame or self._ledger.heartbeat())
