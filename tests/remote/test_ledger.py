"""The resumption protocol, under any interleaving of writes, reads, deliveries and cuts."""

import collections
import itertools
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy.remote.ledger import Ledger, ProtocolError


class End:
    def __init__(self, window, chunk):
        self.ledger = Ledger(window, chunk)
        self.written = self.read = b""
        self.in_flight = collections.deque()
        self.link = 0
        self.reason = None


class Pair:
    """Each end notices a cut in its own time, and meanwhile takes what the old link delivers."""

    def __init__(self, window, chunk):
        self.window = window
        self.ends = End(window, chunk), End(window, chunk)

    def do(self, action, side, argument):
        near, far = self.ends[side], self.ends[1 - side]
        if action == "write" and near.reason is None:
            near.ledger.write(argument)
            near.written += argument
        elif action == "finish" and not argument and near.reason is None:
            near.reason = f"side {side} is done"
            near.ledger.finish(near.reason)
        elif action == "read":
            near.read += near.ledger.read(len(argument))
        elif action == "send":
            while frame := near.ledger.next_frame():
                near.in_flight.append((near.link, frame))
        elif action == "heartbeat":
            near.in_flight.append((near.link, near.ledger.heartbeat()))
        elif action == "deliver":
            for _ in range(len(argument)):
                if far.in_flight and far.in_flight[0][0] <= near.link:
                    link, frame = far.in_flight.popleft()
                    if link == near.link:
                        near.ledger.receive(frame)
        elif action == "cut":
            near.link = max(near.link + 1, far.link)
            near.ledger.unlink()
        assert far.written.startswith(near.read)
        assert near.ledger.unread <= self.window
        if near.ledger.last_words is not None:
            assert len(near.read) + near.ledger.unread == len(far.written)

    def settle(self):
        """A lasting link, with no heartbeats to hide a receipt that was never sent."""
        link = max(end.link for end in self.ends)
        for end in self.ends:
            if end.link != link:
                end.link = link
                end.ledger.unlink()
        for _ in range(10_000):
            for action, side in itertools.product(("deliver", "read", "send"), (0, 1)):
                self.do(action, side, bytes(self.window))
            if not any(end.in_flight for end in self.ends):
                return
        pytest.fail("the ends never stop talking")


ACTIONS = ["write", "send", "deliver"] * 4 + ["read", "read", "cut", "heartbeat", "finish"]


@settings(max_examples=500)
@given(st.integers(1, 24), st.integers(1, 8), st.integers(0, 200), st.integers())
def test_every_byte_arrives_once_and_in_order(window, chunk, steps, seed):
    pair, chance = Pair(window, chunk), random.Random(seed)
    for _ in range(steps):
        pair.do(chance.choice(ACTIONS), chance.randrange(2), chance.randbytes(chance.randrange(12)))
    pair.settle()
    for near, far in (pair.ends, pair.ends[::-1]):
        assert near.read == far.written
        assert near.ledger.last_words == far.reason
        assert near.ledger.kept <= window / 4


def test_links_that_each_carry_less_than_a_full_frame_still_get_everything_across():
    sender, receiver, data = Ledger(), Ledger(), random.Random(0).randbytes(100_000)
    sender.write(data)
    for _ in range(100):
        sender.receive(receiver.next_frame())
        left = 2000
        while (frame := sender.next_frame()) and (left := left - len(frame)) >= 0:
            receiver.receive(frame)
        sender.unlink()
        receiver.unlink()
    assert receiver.read(2 * len(data)) == data


@given(st.lists(st.binary(max_size=40) | st.binary(max_size=8).map((b"D" + bytes(15)).__add__)))
def test_nonsense_is_a_protocol_error_and_nothing_worse(frames):
    ledger = Ledger(window=8)
    for frame in frames:
        before = ledger.unread
        try:
            ledger.receive(frame)
        except ProtocolError:
            assert ledger.unread == before
        assert ledger.unread <= 8


@pytest.mark.parametrize(
    "frame",
    [b"", b"X" + bytes(16), struct.pack("!cQQ", b"D", 1, 0), b"D" + bytes(16) + bytes(9)],
    ids=["short", "unknown kind", "receipt for nothing", "past the window"],
)
def test_impossible_frames_are_refused(frame):
    with pytest.raises(ProtocolError):
        Ledger(window=8).receive(frame)
