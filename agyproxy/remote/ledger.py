"""One end of a byte stream that goes on over one link after another. No I/O happens here.

A link carries frames in order until it breaks. Every frame says how many bytes its sender has
received, and how many of those its reader has taken. The first count lets the other end forget
them, and tells it where to go on after a break. The second keeps it from sending more than a
window ahead, so that a link can always be read, however slow the reader is.
"""

import struct

WINDOW_BYTES = 2**20
#: Small enough that a slow link delivers a frame well before it is taken for dead.
CHUNK_BYTES = 2**16
#: Part of a frame is lost with its link. So on each link frames begin this small and then double,
#: and even links that keep breaking early get something across.
_FIRST_CHUNK_BYTES = 2**9

_HEADER = struct.Struct("!cQQ")
_DATA, _END = b"D", b"E"


class ProtocolError(Exception):
    """The other end sent what no ledger would."""


class Ledger:
    def __init__(self, window: int = WINDOW_BYTES, chunk: int = CHUNK_BYTES) -> None:
        self._window, self._chunk = window, chunk
        #: Whether the other end has said, on the present link, where to go on.
        self.linked = False
        #: Why the other end has finished, once all that it wrote has arrived.
        self.last_words: str | None = None
        self._outbox, self._inbox = bytearray(), bytearray()
        # Positions in what we write. The outbox begins at `_confirmed`.
        self._confirmed = self._sent = self._taken_there = 0
        # Positions in what we read.
        self._received = self._taken = 0
        self._reported: tuple[int, int] | None = None
        self._reason: bytes | None = None
        self._end_sent = False
        self._sent_on_link = 0

    @property
    def kept(self) -> int:
        """The number of bytes that may have to be sent, or sent again."""
        return len(self._outbox)

    @property
    def unsent(self) -> int:
        return self._confirmed + len(self._outbox) - self._sent

    @property
    def unread(self) -> int:
        return len(self._inbox)

    def write(self, data: bytes | memoryview) -> None:
        if self._reason is None:
            self._outbox += data

    def finish(self, reason: str) -> None:
        """Write nothing more. The other end learns `reason` after the last byte."""
        if self._reason is None:
            self._reason = reason.encode(errors="replace")

    def read(self, most: int) -> bytes:
        data = bytes(self._inbox[:most])
        del self._inbox[:most]
        self._taken += len(data)
        return data

    def unlink(self) -> None:
        """The link is gone. No frame of it may be passed to `receive` from now on."""
        self.linked = self._end_sent = False
        self._reported, self._sent_on_link = None, 0

    def next_frame(self) -> bytes | None:
        """The next frame that is due on the link, if any."""
        if self._reported is None:
            return self.heartbeat()
        if self.linked:
            allowed = self._taken_there + self._window - self._sent
            chunk = min(self._chunk, _FIRST_CHUNK_BYTES + self._sent_on_link)
            if size := min(self.unsent, allowed, chunk):
                start = self._sent - self._confirmed
                self._sent += size
                self._sent_on_link += size
                return self._frame(_DATA, self._outbox[start : start + size])
            if self._reason is not None and not (self.unsent or self._end_sent):
                self._end_sent = True
                return self._frame(_END, self._reason)
        received, taken = self._reported
        if 4 * max(self._received - received, self._taken - taken) >= self._window:
            return self.heartbeat()
        return None

    def heartbeat(self) -> bytes:
        """A frame with nothing but the counts. It may be sent at any time."""
        return self._frame(_DATA, b"")

    def _frame(self, kind: bytes, payload: bytes | bytearray) -> bytes:
        self._reported = (self._received, self._taken)
        return _HEADER.pack(kind, *self._reported) + payload

    def receive(self, frame: bytes) -> None:
        if len(frame) < _HEADER.size or frame[:1] not in (_DATA, _END):
            raise ProtocolError("a frame of an unknown kind")
        kind, received, taken = _HEADER.unpack_from(frame)
        payload = frame[_HEADER.size :]
        if not (
            self._confirmed <= received <= self._sent and self._taken_there <= taken <= received
        ):
            raise ProtocolError("a receipt that doesn't match what was sent")
        if kind == _DATA and len(self._inbox) + len(payload) > self._window:
            raise ProtocolError("more data than there was room for")
        del self._outbox[: received - self._confirmed]
        self._confirmed, self._taken_there = received, taken
        if not self.linked:
            self.linked, self._sent = True, received
        if kind == _END:
            self.last_words = payload.decode(errors="replace")
        else:
            self._inbox += payload
            self._received += len(payload)
