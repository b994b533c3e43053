"""The three standard streams of one simulated process."""

import json
from collections.abc import AsyncGenerator
from typing import Any

import trio

Json = dict[str, Any]
GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


class Output:
    """An output stream. Writing only appends, so a cancelled turn never leaves half a line."""

    def __init__(self, stream: trio.abc.SendStream) -> None:
        self._stream = stream
        self._waiting = bytearray()
        self._filled = trio.Event()
        self._written: trio.Event | None = None
        self.frozen_until = -float("inf")

    def write(self, data: bytes) -> None:
        self._waiting += data
        if self._written is None:
            self._written = trio.Event()
        self._filled.set()

    async def drain(self) -> None:
        if self._written is not None:
            await self._written.wait()

    async def thawed(self) -> None:
        if trio.current_time() < self.frozen_until:
            await trio.sleep_until(self.frozen_until)

    async def pump(self) -> None:
        while True:
            await self._filled.wait()
            await self.thawed()
            data, self._waiting, self._filled = self._waiting, bytearray(), trio.Event()
            try:
                await self._stream.send_all(bytes(data))
            except GONE:
                self._waiting.clear()
            if self._written is not None and not self._waiting:
                self._written.set()
                self._written = None


class Pipes:
    def __init__(self, stdio: trio.abc.Stream, stderr: trio.abc.SendStream) -> None:
        self._stdin = stdio
        self.stdout = Output(stdio)
        self.stderr = Output(stderr)

    def send(self, frame: Json) -> None:
        self.stdout.write(compact({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    async def drain(self) -> None:
        """Wait for the reader: like the real one, this process blocks on either full pipe."""
        await self.stdout.drain()
        await self.stderr.drain()

    def freeze(self, seconds: float) -> None:
        self.stdout.frozen_until = self.stderr.frozen_until = trio.current_time() + seconds

    async def frames(self) -> AsyncGenerator[Json, None]:
        """Yield each JSON object on stdin, until it ends. Other lines are skipped."""
        partial = bytearray()
        while data := await self._receive():
            partial += data
            if b"\n" not in data:
                continue
            *lines, partial = partial.split(b"\n")
            for line in lines:
                try:
                    frame = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(frame, dict):
                    yield frame

    async def _receive(self) -> bytes | bytearray:
        try:
            data = await self._stdin.receive_some(1 << 16)
        except GONE:
            data = b""
        await self.stdout.thawed()
        return data
