"""Notices and commands' replies wait until a streaming reply is between two of its blocks."""

import trio

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.shown_reply import ShownReply
from agyproxy.acp.updates import AgentMessageChunk
from agyproxy.acp.view import Session
from agyproxy.bus import Timer

#: How long the reply must stand still before its block is cut. Code that is cut in two can be
#: copied and run as two commands, so that is the last resort.
_SECONDS_IN_PROSE, _SECONDS_IN_CODE = 2, 30
_MAX_WAITING = 100


class Asides:
    """What waits for a place in one session's reply. `stage` sends it."""

    def __init__(self, stage: Middleware, session: Session) -> None:
        self._stage, self._session_id = stage, session.id
        self._reply = session.state(ShownReply)
        self._waiting: list[AgentMessageChunk] = []
        self._shown = trio.lowlevel.ParkingLot()
        self._stall: Timer | None = None
        #: Opens a code block again that had to be closed early.
        self._reopening = ""

    def add(self, aside: AgentMessageChunk) -> None:
        self._waiting.append(aside)
        if self._reply._is_between_blocks() or len(self._waiting) > _MAX_WAITING:
            self._cut_in()
        elif not self._stall:
            self._expect_text()

    def text(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        """Follow the reply. Returns what is left to send of the chunk."""
        if self._reopening:
            chunk, self._reopening = chunk.with_text(self._reopening + chunk.text), ""
        if not self._waiting:
            self._reply._add(chunk.text)
            return chunk
        length = self._reply._add_rest_of_block(chunk.text)
        if length is None:
            self._expect_text()
            return chunk
        self._stage.send(chunk.with_text(chunk.text[:length]))
        self._cut_in()
        return self.text(chunk.with_text(rest)) if (rest := chunk.text[length:]) else None

    def end_message(self) -> None:
        if self._waiting:
            self._cut_in()
        self._reopening = ""
        self._reply._clear()

    async def wait_until_shown(self) -> None:
        if self._waiting:
            await self._shown.park()

    def _expect_text(self) -> None:
        if self._stall:
            self._stall.cancel()
        seconds = _SECONDS_IN_CODE if self._reply._opening_fence() else _SECONDS_IN_PROSE
        self._stall = self._stage.call_later(seconds, self._cut_in)

    def _cut_in(self) -> None:
        if self._stall:
            self._stall.cancel()
        waiting, self._waiting, self._stall = self._waiting, [], None
        if fence := self._reply._opening_fence():
            closing = AgentMessageChunk(session_id=self._session_id, text=self._reply.ending())
            self._reopening, waiting = fence, [closing, *waiting]
        self._reply._clear()
        for aside in waiting:
            self._stage.send(aside)
        self._shown.unpark_all()
