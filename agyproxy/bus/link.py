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
    from agyproxy.bus.requests import PendingRequest

#: Whoever feeds a link pauses while its peer has this many bytes still to take.
MAX_BACKLOG_BYTES = 2**20
#: Long writes go in parts, so that a slow peer can be told from one that has stopped.
_WRITE_BYTES = 2**16


@attrs.define(eq=False)
class SentRequest:
    """A request that the peer has been sent, under the id that the peer knows it by."""

    link: "Link"
    id: Id
    pending: "PendingRequest"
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
        self.unanswered: set[PendingRequest] = set()
        #: Why requests to the peer fail, once they do.
        self.failure: RpcError | None = None
        #: The number of bytes that the peer has yet to take.
        self.backlog = 0
        #: How many reads from the peer, and how many writes to it that had to queue, have ended.
        self.reads = self.writes = 0
        self._observer = observer
        # An abandoned request stays here, so that its late answer can't meet a new request.
        self._sent: dict[str, SentRequest] = {}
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

    def send_request(self, frame: Frame, pending: "PendingRequest") -> SentRequest:
        """Send a request, under the id that it came with unless that one is taken."""
        id = frame.body.get("id", pending.id)
        while id is None or id_key(id) in self._sent:
            spare = next(self._spare_ids)
            id = f"agyproxy-{spare}" if isinstance(id, str) else spare
        sent = SentRequest(self, id, pending)
        if self.failure:
            sent.finish(self.failure)
        else:
            self._sent[id_key(id)] = sent
            self.write_now(frame.with_id(id))
            self.changed()
        return sent

    def answer(self, id: Id, outcome: Frame | RpcError) -> SentRequest | None:
        """Hand the peer's answer to the request that it belongs to, if there is one."""
        sent = self._sent.pop(id_key(id), None)
        if sent:
            sent.finish(outcome)
        return sent

    @property
    def has_room(self) -> bool:
        return self.backlog <= MAX_BACKLOG_BYTES

    @property
    def owes_answers(self) -> bool:
        return bool(self._sent)

    def fail_calls(self, failure: RpcError) -> None:
        """The peer will answer nothing more. The first reason given stands."""
        self.failure = self.failure or failure
        failed, self._sent = self._sent, {}
        for sent in failed.values():
            sent.finish(self.failure)

    def cancel_unanswered(self) -> None:
        """Cancel the handlers of the peer's requests. Each request still gets an answer."""
        for pending in self.unanswered:
            pending.scope.cancel()

    def close(self, failure: RpcError) -> None:
        self._stop_writing()
        self.cancel_unanswered()
        self.fail_calls(failure)

    def changed(self) -> None:
        """Have every `wait_until` look again."""
        if self._watchers:
            self._watchers.unpark_all()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on this link's backlog or requests."""
        while not condition():
            await self._watchers.park()

    async def drain(self) -> None:
        """Wait until every request of the peer is answered and every byte is written."""
        await self.wait_until(lambda: not self.unanswered and not self.backlog)

    async def write_to(self, stream: trio.abc.SendStream) -> None:
        """Move queued frames to `stream`, as many in one write as have gathered."""
        while self._outbox is not None:
            if not self._outbox:
                await self._writer.park()
                continue
            self._outbox.append(b"")
            data, self._outbox = memoryview(b"\n".join(self._outbox)), []
            try:
                while data and self._outbox is not None:
                    await stream.send_all(data[:_WRITE_BYTES])
                    self.backlog = max(0, self.backlog - len(data[:_WRITE_BYTES]))
                    data = data[_WRITE_BYTES:]
                    self.writes += 1
                    self.changed()
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                self._stop_writing()
            del data

    def _stop_writing(self) -> None:
        self._outbox, self.backlog = None, 0
        self.ended.set()
        self.changed()
