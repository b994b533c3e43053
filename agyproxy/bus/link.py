"""One connection to a peer: what is on its way there, and who waits for an answer."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy.bus.frames import Frame, Id, id_key
from agyproxy.bus.messages import RpcError, Side
from agyproxy.bus.observer import Observer

if TYPE_CHECKING:
    from agyproxy.bus.requests import Errand

#: Whoever feeds a link pauses while its peer has this many bytes still to take.
MAX_BACKLOG_BYTES = 2**20


@attrs.define(eq=False)
class Call:
    """A request that the peer has been sent."""

    link: "Link"
    id: Id
    errand: "Errand"
    outcome: Frame | RpcError | None = None
    done: trio.Event = attrs.Factory(trio.Event)
    when_done: list[Callable[[], object]] = attrs.Factory(list)

    def finish(self, outcome: Frame | RpcError) -> None:
        self.outcome = outcome
        self.done.set()
        for callback in self.when_done:
            callback()


class Link:
    """The state of one connection. Ids mean nothing outside it, so it dies with its peer."""

    def __init__(self, side: Side, observer: Observer | None = None, stream: object = None) -> None:
        self.side = side
        #: Set when the peer has stopped reading or writing.
        self.ended = trio.Event()
        #: Set when everything that the peer wrote has been dispatched.
        self.exhausted = trio.Event()
        #: The peer's requests that await our answer.
        self.errands: set[Errand] = set()
        #: Why requests to the peer fail, once they do.
        self.failure: RpcError | None = None
        #: The number of bytes that the peer has yet to take.
        self.backlog = 0
        self._observer = observer
        # An abandoned call stays here, so that its late answer can't meet a new request.
        self._calls: dict[str, Call] = {}
        self._spare_ids = itertools.count(1_000_000_001)
        self._outbox: list[bytes] | None = []
        # A stream that can take bytes without waiting saves a trip through the scheduler.
        sender = stream.send_stream if isinstance(stream, trio.StapledStream) else stream
        self._send_nowait: Callable[[bytes], int] | None = getattr(sender, "send_nowait", None)
        self._gathering = False
        self._writer = trio.lowlevel.ParkingLot()
        self._watchers = trio.lowlevel.ParkingLot()

    def write(self, frame: Frame) -> None:
        """Queue a frame. This never blocks, so frames leave in the order of these calls."""
        if self._outbox is None:
            return
        if self._observer:
            self._observer.sent(self.side, frame)
        if not (self._outbox or self._gathering):
            self._writer.unpark_all()
        self._outbox.append(frame.line)
        self.backlog += len(frame.line) + 1

    def gather(self) -> None:
        """Keep frames for one write. Call `flush` before the next checkpoint."""
        self._gathering = True

    def flush(self) -> None:
        self._gathering = False
        if not (self._outbox and self._writer):
            return  # The writer is busy, and will look again.
        if self._send_nowait:
            self._outbox.append(b"")
            data = b"\n".join(self._outbox)
            sent = self._send_nowait(data)
            self._outbox = [data[sent:-1]] if sent < len(data) else []
            self.backlog -= sent
        if self._outbox:
            self._writer.unpark_all()

    def write_now(self, frame: Frame) -> None:
        self.gather()
        self.write(frame)
        self.flush()

    def call(self, frame: Frame, errand: "Errand") -> Call:
        """Send a request, under the id that it came with unless that one is taken."""
        id = frame.body.get("id", errand.id)
        while id is None or id_key(id) in self._calls:
            spare = next(self._spare_ids)
            id = f"agyproxy-{spare}" if isinstance(id, str) else spare
        call = Call(self, id, errand)
        if self.failure:
            call.finish(self.failure)
        else:
            self._calls[id_key(id)] = call
            self.write_now(frame.with_id(id))
            self.changed()
        return call

    def answer(self, id: Id, outcome: Frame | RpcError) -> Call | None:
        """Hand the peer's answer to the call that it belongs to, if there is one."""
        call = self._calls.pop(id_key(id), None)
        if call:
            call.finish(outcome)
        return call

    @property
    def has_room(self) -> bool:
        return self.backlog <= MAX_BACKLOG_BYTES

    @property
    def owes_answers(self) -> bool:
        return bool(self._calls)

    def fail_calls(self, failure: RpcError) -> None:
        """The peer will answer nothing more. The first reason given stands."""
        self.failure = self.failure or failure
        calls, self._calls = self._calls, {}
        for call in calls.values():
            call.finish(self.failure)

    def cancel_errands(self) -> None:
        for errand in self.errands:
            errand.scope.cancel()

    def close(self, failure: RpcError) -> None:
        self._stop_writing()
        self.cancel_errands()
        self.fail_calls(failure)

    def changed(self) -> None:
        """Have every `wait_until` look again."""
        if self._watchers:
            self._watchers.unpark_all()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on this link's backlog, calls or errands."""
        while not condition():
            await self._watchers.park()

    async def drain(self) -> None:
        """Wait until every request of the peer is answered and every byte is written."""
        await self.wait_until(lambda: not self.errands and not self.backlog)

    async def write_to(self, stream: trio.abc.SendStream) -> None:
        """Move queued frames to `stream`, as many in one write as have gathered."""
        while self._outbox is not None:
            if not self._outbox:
                await self._writer.park()
                continue
            self._outbox.append(b"")
            data, self._outbox = b"\n".join(self._outbox), []
            try:
                await stream.send_all(data)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                self._stop_writing()
            self.backlog = max(0, self.backlog - len(data))
            del data
            self.changed()

    def _stop_writing(self) -> None:
        self._outbox, self.backlog = None, 0
        self.ended.set()
        self.changed()
