"""Pipes in memory. Like real ones, they fill up when nobody reads."""

import trio

_CAPACITY = 2**16


class Pipe(trio.abc.SendStream):
    """The writing end. The other is `reader`."""

    def __init__(self) -> None:
        self.reader = _Reader(self)
        self.buffer = bytearray()
        self.writer_closed = self.reader_closed = False
        self.changed = trio.lowlevel.ParkingLot()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            await self.wait_send_all_might_not_block()
            room = _CAPACITY - len(self.buffer)
            self.buffer += rest[:room]
            rest = rest[room:]
            self.changed.unpark_all()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        while len(self.buffer) >= _CAPACITY and not (self.writer_closed or self.reader_closed):
            await self.changed.park()
        if self.writer_closed:
            raise trio.ClosedResourceError
        if self.reader_closed:
            raise trio.BrokenResourceError

    async def aclose(self) -> None:
        self.writer_closed = True
        self.changed.unpark_all()


class _Reader(trio.abc.ReceiveStream):
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        pipe = self._pipe
        await trio.lowlevel.checkpoint()
        while not (pipe.buffer or pipe.writer_closed or pipe.reader_closed):
            await pipe.changed.park()
        if pipe.reader_closed:
            raise trio.ClosedResourceError
        data = bytes(pipe.buffer[:max_bytes])
        del pipe.buffer[:max_bytes]
        pipe.changed.unpark_all()
        return data

    async def aclose(self) -> None:
        self._pipe.reader_closed = True
        self._pipe.changed.unpark_all()


Duplex = trio.StapledStream[Pipe, trio.abc.ReceiveStream]


def stream_pair() -> tuple[Duplex, Duplex]:
    there, back = Pipe(), Pipe()
    return trio.StapledStream(there, back.reader), trio.StapledStream(back, there.reader)
