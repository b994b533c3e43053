"""Reading a peer's lines and starting each on its way, in order."""

import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from agyproxy.bus import damaged, requests
from agyproxy.bus.chain import Chain
from agyproxy.bus.frames import MAX_LINE_BYTES, Frame, Lines, Unreadable, id_key, parser_for
from agyproxy.bus.link import Link
from agyproxy.bus.messages import (
    INVALID_PARAMS,
    PARSE_ERROR,
    Message,
    Notification,
    Request,
    RpcError,
    Side,
)
from agyproxy.bus.models import Misfit

log = logging.getLogger("agyproxy")

#: How many scheduler ticks a request or answer gets to leave the chain before the next message
#: starts. A handler that waits longer is taken to hold it on purpose.
HEAD_START_TICKS = 64
MAX_REQUESTS_IN_FLIGHT = 4096
#: The client is read this far ahead of the server, since its next message may be a cancel.
MAX_READ_AHEAD_BYTES = 32 * 2**20
#: Past that, a server that takes nothing for this long has stopped. Then the client is read again:
#: its requests are refused, and this much of its other messages may still queue.
_SECONDS_UNTIL_STOPPED = 1
_MAX_EXCESS_BYTES = 8 * 2**20
#: A larger buffer would be mapped and unmapped for each read, at 20 microseconds a time.
_READ_BYTES = 2**16


class Reader:
    """Dispatches one peer's messages in the order in which they were written."""

    def __init__(
        self,
        chain: Chain,
        link: Link,
        kinds: Mapping[str | None, type[Message]],
        stray: Callable[[bytes], None] | None,
    ) -> None:
        self._chain = chain
        self._link = link
        self._direction = chain.directions[link.side.other]
        self._kinds = kinds
        self._stray = stray
        self._joins = not (chain.observer and chain.observer.sees_each_message)
        self._ahead: requests.PendingRequest | None = None
        self._handshake: requests.PendingRequest | None = None
        #: While the server has stopped reading, its link's `writes` and `backlog` at that time.
        self._stopped_at: tuple[int, int] | None = None

    async def read_from(
        self, stream: trio.abc.ReceiveStream, before_dispatch: Callable[[], Awaitable[None]] | None
    ) -> None:
        lines = Lines()
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while data := bytes(await stream.receive_some(_READ_BYTES)):
                self._link.reads += 1
                if before_dispatch:
                    await before_dispatch()
                await self._dispatch_all(lines.feed(data), data)
                if not (self._direction.link.has_room and self._link.has_room):
                    await self._wait_for_room()
        await self._dispatch_all(lines.feed(b""), b"")
        await self._let_ahead()
        self._link.exhausted.set()
        self._link.ended.set()

    async def _wait_for_room(self) -> None:
        near, far = self._link, self._direction.link
        if near.side is Side.CLIENT:
            await self._wait_for_server(far)
        elif not far.has_room:
            # What a peer that has ended left in its pipe is bounded, and may hold its last answers.
            with self._chain.clock._paused():
                await far.wait_until(lambda: far.has_room or near.ended.is_set())
        # Our answers to a peer that never reads need a bound too. It is high, because a peer
        # may well stop reading until it has written one large message.
        await near.wait_until(lambda: near.backlog <= 2 * MAX_LINE_BYTES)

    async def _wait_for_server(self, far: Link) -> None:
        while far.backlog > MAX_READ_AHEAD_BYTES and not self._link.ended.is_set():
            writes, patience = far.writes, float(_SECONDS_UNTIL_STOPPED)
            if self._stopped_at and self._stopped_at[0] == writes:
                if far.backlog <= self._stopped_at[1] + _MAX_EXCESS_BYTES:
                    return
                patience = math.inf
            self._stopped_at = None
            with trio.move_on_after(patience) as waiting:
                await far.wait_until(lambda seen=writes: far.writes != seen or not far.backlog)  # type: ignore[misc]
            if waiting.cancelled_caught:
                self._stopped_at = (writes, far.backlog)
        self._stopped_at = None

    async def _dispatch_all(self, lines: list[bytes], data: bytes) -> None:
        if not lines:
            return
        parse_rest = parser_for(data)
        # Only the first line can have begun in an earlier read.
        parse = parse_rest if data.startswith(lines[0]) else parser_for(lines[0])
        self._chain.read_at = trio.current_time()
        far = self._direction.link
        far.gather()
        following = 0
        while following < len(lines):
            line, following = lines[following], following + 1
            if (self._ahead and self._ahead.moving) or self._handshake:
                far.flush()
                await self._let_ahead()
                await self._wait_for_handshake()
                self._chain.read_at = trio.current_time()
                far.gather()
            try:
                frame = parse(line)
                if self._joins and following < len(lines):
                    frame, joined = self._chain.protocol.join(frame, lines, following)
                    following += joined
                self._dispatch(frame)
            except Unreadable as problem:
                self._save_what_is_whole(line, problem)
            parse = parse_rest
        far.flush()

    async def _let_ahead(self) -> None:
        for _ in range(HEAD_START_TICKS):
            if not (self._ahead and self._ahead.moving):
                break
            await trio.lowlevel.checkpoint()
        self._ahead = None

    async def _wait_for_handshake(self) -> None:
        # The answer decides which middleware is active. But the other side may need something
        # from this peer before it can give it.
        link = self._link
        await link.wait_until(lambda: self._handshake not in link.unanswered or link.owes_answers)
        self._handshake = None

    def _dispatch(self, frame: Frame) -> None:
        body, chain, direction = frame.body, self._chain, self._direction
        is_answer = type(body.get("method")) is not str
        if is_answer and not ("id" in body and ("result" in body or "error" in body)):
            raise Unreadable("it is neither a request, a notification nor an answer")
        if chain.observer:
            chain.observer.received(self._link.side, frame)
        if is_answer:
            self._deliver_answer(frame)
            return
        kind = self._kinds.get(chain.protocol.topic(body))
        if kind and kind.answered is ("id" in body):
            route = direction.route(kind, 0)
            if not (route or kind.answered):
                direction.link.write(frame)
                return
            try:
                message: Any = kind.from_frame(frame)
            except Misfit:
                pass
            else:
                if kind.answered:
                    self._start_request(message)
                else:
                    direction.carry(message, route)
                return
        if not (self._guard_refuses(kind, frame) if kind else self._withdraws_request(frame)):
            self._dispatch_untyped(chain.protocol.untyped(frame, direction.toward))

    def _dispatch_untyped(self, message: Message) -> None:
        if isinstance(message, Notification):
            self._direction.carry(message, self._direction.route(type(message), 0))
        elif isinstance(message, Request):
            self._start_request(message)

    def _start_request(self, request: Request[object]) -> None:
        id = request.envelope["id"]
        if refusal := self._overload():
            self._link.write(RpcError(refusal).to_frame(id))
            return
        pending = self._ahead = requests.PendingRequest(self._direction, request, id)
        if type(request) is self._chain.protocol.handshake:
            self._handshake = pending
        self._link.unanswered.add(pending)
        self._chain.nursery.start_soon(
            requests.answer, pending, request, self._link, name=request.method
        )

    def _overload(self) -> str | None:
        if len(self._link.unanswered) >= MAX_REQUESTS_IN_FLIGHT:
            return f"More than {MAX_REQUESTS_IN_FLIGHT} requests are unanswered."
        if self._stopped_at and self._direction.link.backlog > MAX_READ_AHEAD_BYTES:
            server, size = self._chain.protocol.peers[Side.SERVER], MAX_READ_AHEAD_BYTES // 2**20
            return f"This was not sent: the {server} has stopped reading, with {size} MiB waiting."
        return None

    def _deliver_answer(self, frame: Frame) -> None:
        if sent := self._link.answer(frame.body["id"], frame):
            self._ahead = sent.pending
            sent.pending.moving = sent.pending.awaited
        elif frame.body["id"] is None:
            self._direction.link.write(frame)
        else:
            log.debug("Dropped an answer from the %s that no request awaits.", self._peer)

    def _withdraws_request(self, frame: Frame) -> bool:
        """Act on the protocol's cancellation, whose id means nothing to the far side."""
        body = frame.body
        method, key = self._chain.protocol.cancellation or (None, "")
        if body["method"] != method or "id" in body or not isinstance(body.get("params"), dict):
            return False
        id = body["params"].get(key)
        for pending in self._link.unanswered:
            if id_key(pending.id) != id_key(id):
                continue
            if pending.sent is None:
                pending.scope.cancel()
            elif pending.sent.outcome is None:
                if id_key(pending.sent.id) != id_key(id):
                    frame = Frame.of({**body, "params": body["params"] | {key: pending.sent.id}})
                pending.sent.link.write(frame)
        return True

    def _guard_refuses(self, kind: type[Message], frame: Frame) -> bool:
        """A message that passes untyped would get around the guards of its kind."""
        for handler in self._direction.route(kind, 0):
            middleware = handler.stage.middleware
            if handler.stage.fails_closed:
                reason = f"The guard {middleware.name!r} can't read this {kind.method}."
                log.warning("%s", reason)
                if "id" in frame.body:
                    error = RpcError(reason, code=INVALID_PARAMS)
                    self._link.write(error.to_frame(frame.body["id"]))
                return True
        return False

    def _save_what_is_whole(self, line: bytes, problem: Unreadable) -> None:
        broken, frame = damaged.unglued(line) or (line, None)
        self._refuse(broken, problem)
        if frame:
            try:
                self._dispatch(frame)
            except Unreadable as its_own:
                self._refuse(frame.line, its_own)

    def _refuse(self, line: bytes, problem: Unreadable) -> None:
        if not line.strip():
            return
        if self._stray and not (line.lstrip().startswith(b'{"') or b'"jsonrpc"' in line):
            self._stray(line)
            return
        reason = f"A message from the {self._peer} was refused: {problem}."
        log.warning("%s", reason)
        if not (damaged.refuse(line, reason, self._link) or self._stray):
            self._link.write(RpcError(reason, code=PARSE_ERROR).to_frame(None))

    @property
    def _peer(self) -> str:
        return self._chain.protocol.peers[self._link.side]
