"""A recorded message, with the steps that it took through the chain."""

from typing import NamedTuple

import attrs

from agyproxy.bus.frames import Frame, parser_for
from agyproxy.recording.file import Event

PROMPT = "session/prompt"


class Step(NamedTuple):
    by: str
    #: `made`, `changed`, `held`, `dropped`, `answered` or `consumed`.
    verb: str
    before: bytes = b""
    after: tuple[bytes, ...] = ()


@attrs.define(eq=False, repr=False, weakref_slot=False)
class Message:
    """A message, or an event such as a crash. Frames stay encoded, at a tenth of the memory."""

    index: int
    time: float
    #: A peer, or the middleware that made it.
    sender: str
    #: Empty for an event.
    toward: str
    label: str
    frame: bytes
    id: str = ""
    session: str | None = None
    steps: tuple[Step, ...] = ()
    #: Who gave this chunk a message id, and the id. Every chunk gets one, so it is no step.
    named: tuple[str, str] | None = None
    #: What the peer was sent of it.
    sent: tuple[bytes, ...] = ()
    #: Its place in the order in which messages left the chain or ended in it.
    order: int = 0
    #: The editor's prompt in whose turn it belongs.
    turn: "Message | None" = None
    #: Of an answer, its request. Of a request, the answer that its sender got.
    request: "Message | None" = None
    answer: "Message | None" = None

    @property
    def made(self) -> bool:
        return bool(self.steps) and self.steps[0].verb == "made"

    def first(self) -> Event:
        return decode(self.frame)

    def last(self) -> list[Event]:
        """As it was sent, or else as it began."""
        return [decode(each) for each in self.sent or (self.frame,)]


def decode(frame: bytes) -> Event:
    return dict(parser_for(frame)(frame).body)


def encode(frame: Event) -> bytes:
    # A copy, since orjson's result keeps a buffer of a kilobyte or more.
    return bytes(memoryview(Frame.of(frame).line))
