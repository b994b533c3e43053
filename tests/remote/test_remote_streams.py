"""Timing and bounds of the streams, over links in memory and in simulated time."""

import contextlib
import math

import pytest
import trio

from agyproxy.bus import open_background
from agyproxy.remote.streams import LinkClosed, PlainStream, ResumableStream
from agyproxy.testing import on_mock_clock

MIB = 2**20


class MemorySocket:
    def __init__(self):
        self.arrivals, self._arrived = trio.open_memory_channel(math.inf)
        self.peer, self.silent, self.sent = None, False, []

    async def send(self, message):
        await trio.lowlevel.checkpoint()
        self.sent.append(message)
        if not self.silent:
            with contextlib.suppress(trio.ClosedResourceError):
                self.peer.arrivals.send_nowait(message)

    async def receive(self):
        try:
            return await self._arrived.receive()
        except trio.EndOfChannel:
            raise LinkClosed from None

    async def close(self, reason):
        self.abort()

    def abort(self):
        self.arrivals.close()
        if not self.silent:
            self.peer.arrivals.close()


def sockets():
    a, b = MemorySocket(), MemorySocket()
    a.peer, b.peer = b, a
    return a, b


class Linked:
    def __init__(self, nursery):
        self.nursery = nursery
        self.a, self.b = (ResumableStream(grace=600, ping=10, buffer=4 * MIB) for _ in "ab")
        nursery.start_soon(self.a.expire)
        nursery.start_soon(self.b.expire)

    async def link(self):
        self.sockets = sockets()
        self.nursery.start_soon(self.a.carry, self.sockets[0])
        self.nursery.start_soon(self.b.carry, self.sockets[1])
        await trio.sleep(0.1)

    async def cut(self):
        self.sockets[0].abort()
        await trio.sleep(0.1)

    def fall_silent(self):
        for socket in self.sockets:
            socket.silent = True


@contextlib.asynccontextmanager
async def linked():
    async with open_background() as nursery:
        pair = Linked(nursery)
        await pair.link()
        yield pair


async def read(stream, size):
    data = b""
    while len(data) < size:
        data += (more := await stream.receive_some())
        assert more
    return data


@on_mock_clock
async def test_an_idle_link_lasts():
    async with linked() as pair:
        await trio.sleep(3600)
        await pair.a.send_all(b"still here")
        assert await pair.b.receive_some() == b"still here"
        assert pair.a.links == 1


@on_mock_clock
async def test_a_silent_link_is_dead_after_three_pings_and_the_stream_after_its_grace():
    async with linked() as pair:
        changes = []
        pair.a.on_link = lambda linked: changes.append((linked, round(trio.current_time())))
        pair.fall_silent()
        assert await pair.a.receive_some() == b""
        assert changes == [(False, 30)]
        assert round(trio.current_time()) == 630
        assert pair.a.ending == "The link was down for more than 600 s."


@pytest.mark.parametrize("seed", range(5))
@on_mock_clock
async def test_each_outage_has_the_whole_grace_period(seed):
    async with linked() as pair:
        for text in (b"one", b"two", b"three"):
            await pair.cut()
            await pair.a.send_all(text)
            await trio.sleep(599)
            await pair.link()
            assert await pair.b.receive_some() == text


@pytest.mark.parametrize("seed", range(5))
@on_mock_clock
async def test_a_new_link_takes_over_from_one_that_still_seems_alive(seed):
    async with linked() as pair:
        pair.fall_silent()
        await pair.a.send_all(b"into the void")
        await trio.sleep(1)
        await pair.link()
        assert await pair.b.receive_some() == b"into the void"
        assert trio.current_time() < 2


@on_mock_clock
async def test_a_slow_reader_slows_the_writer_and_costs_no_link():
    async with linked() as pair:
        data, written = bytes(range(256)) * (MIB // 32), trio.Event()

        async def write():
            await pair.a.send_all(data)
            written.set()

        pair.nursery.start_soon(write)
        await trio.sleep(3600)
        assert not written.is_set()
        assert sum(map(len, pair.sockets[0].sent)) < 1.1 * MIB
        assert await read(pair.b, len(data)) == data
        assert (pair.a.links, pair.a.failure) == (1, None)


@on_mock_clock
async def test_without_a_link_the_writer_goes_on_until_the_buffer_is_full():
    async with linked() as pair:
        await pair.cut()
        await pair.a.send_all(bytes(4 * MIB))
        assert pair.a.failure is None
        with pytest.raises(trio.BrokenResourceError, match="More than 4 MiB"):
            await pair.a.send_all(bytes(MIB))


@on_mock_clock
async def test_what_gathers_travels_in_few_frames():
    async with linked() as pair:
        await pair.cut()
        for _ in range(1000):
            await pair.a.send_all(b"x" * 99 + b"\n")
        await pair.link()
        await read(pair.b, 100_000)
        assert len(pair.sockets[0].sent) <= 10


@on_mock_clock
async def test_a_plain_stream_turns_messages_into_lines_and_back():
    stream, (ours, theirs) = PlainStream(), sockets()
    async with open_background() as nursery:
        nursery.start_soon(stream.carry, ours)
        await theirs.send(b"binary is ignored")
        await theirs.send('{\r\n"a": "é"}')
        assert await stream.receive_some() == '{  "a": "é"}\n'.encode()
        for part in (b'{"b":"\xc3', b'\xa9"}\n{}\n'):
            await stream.send_all(part)
        await stream.aclose()
        assert ours.sent == ['{"b":"é"}', "{}"]


@on_mock_clock
async def test_a_plain_stream_that_nobody_reads_is_bounded_in_size_and_time():
    stream, (ours, theirs) = PlainStream(), sockets()
    for _ in range(10):
        await theirs.send("x" * MIB)
    await stream.carry(ours)
    assert stream.failure == "Messages lay unread for 600 s."
    assert ours.arrivals.statistics().current_buffer_used == 9
