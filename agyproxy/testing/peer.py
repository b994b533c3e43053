"""One side of a JSON-RPC conversation, for a test to drive by hand.

It works on plain JSON and shares no code with the bus, so that it can judge the bus.
"""

import contextlib
import itertools
import json
from collections.abc import Callable
from typing import Any

import trio

from agyproxy.bus import RpcError

Frame = dict[str, Any]


class Peer:
    def __init__(self) -> None:
        #: Every message that has arrived, parsed and as its bytes.
        self.received: list[Frame] = []
        self.received_lines: list[bytes] = []
        self.sent: list[Frame] = []
        self._taken: set[int] = set()
        self._changed = trio.lowlevel.ParkingLot()
        self._reading = True
        self._begin()

    def _begin(self) -> None:
        self._ids = itertools.count()
        self._outbox: list[bytes] = []
        self._answers: dict[str, Frame] = {}
        self._ended = False

    def write(self, message: Frame | bytes) -> None:
        """Queue a message, or raw bytes. All that is queued without a wait goes in one write."""
        if isinstance(message, dict):
            self.sent.append(message := {"jsonrpc": "2.0", **message})
            message = json.dumps(message).encode() + b"\n"
        self._outbox.append(message)
        self._changed.unpark_all()

    def notify(self, method: str, params: Any = None) -> None:
        self.write({"method": method, "params": {} if params is None else params})

    def start(self, method: str, params: Any = None) -> int:
        """Send a request without waiting. Returns its id."""
        id = next(self._ids)
        self.write({"id": id, "method": method, "params": {} if params is None else params})
        return id

    async def answer_to(self, id: object) -> Frame:
        """Wait for the answer to a request, whether a result or an error."""
        await self.until(lambda: repr(id) in self._answers)
        return self._answers[repr(id)]

    async def request(self, method: str, params: Any = None) -> Any:
        """Send a request and return its result. An error answer raises `RpcError`."""
        answer = await self.answer_to(self.start(method, params))
        if error := answer.get("error"):
            raise RpcError(error["message"], code=error["code"], data=error.get("data"))
        return answer["result"]

    def answer(self, request: Frame, result: Any) -> None:
        self.write({"id": request["id"], "result": result})

    def refuse(self, request: Frame, message: str, code: int = -32603, data: Any = None) -> None:
        error = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self.write({"id": request["id"], "error": error})

    def messages(self, method: str) -> list[Frame]:
        """The requests or notifications of one method that have arrived."""
        return [frame for frame in self.received if frame.get("method") == method]

    async def next(self, method: str) -> Frame:
        """Wait for the first message of this method that `next` has not returned before."""

        def fresh() -> list[Frame]:
            return [frame for frame in self.messages(method) if id(frame) not in self._taken]

        await self.until(fresh)
        self._taken.add(id(frame := fresh()[0]))
        return frame

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until `condition` holds. It is asked again whenever something arrives."""
        while not condition():
            if self._ended:
                raise EOFError("the other side has gone")
            await self._changed.park()

    def pause_reading(self, paused: bool = True) -> None:
        """Stop taking bytes, as a stalled program does, or begin again."""
        self._reading = not paused
        self._changed.unpark_all()

    def _arrived(self, frame: Frame) -> None:
        """React to a message."""

    async def _write_to(self, stream: trio.abc.SendStream) -> None:
        while True:
            while not self._outbox:
                await self._changed.park()
            count = len(self._outbox)
            with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await stream.send_all(b"".join(self._outbox))
            del self._outbox[:count]
            self._changed.unpark_all()

    async def _read_from(self, stream: trio.abc.ReceiveStream) -> None:
        pieces: list[bytes] = []
        async for data in stream:
            *lines, rest = bytes(data).split(b"\n")
            for line in lines:
                self._take(b"".join([*pieces, line]))
                pieces = []
            pieces.append(rest)
            self._changed.unpark_all()
            while not self._reading:
                await self._changed.park()

    def _take(self, line: bytes) -> None:
        frame = json.loads(line)
        self.received.append(frame)
        self.received_lines.append(line)
        if "method" not in frame:
            self._answers[repr(frame["id"])] = frame
        self._arrived(frame)
