import json

import attrs
import pytest
import trio.testing

from agyproxy.bus import Bus, Middleware, Notification, Protocol, Side, on


@attrs.frozen(kw_only=True, slots=False)
class Said(Notification):
    method = "said"
    toward = Side.SERVER
    text: str


class Shouted(Said):
    pass


class Recognises(Middleware):
    @on
    def said(self, message: Said) -> Said:
        return Shouted.from_frame(message.frame) if message.text.isupper() else message


class Notes(Middleware):
    def __init__(self):
        self.shouts, self.all = [], []

    @on
    def shouted(self, message: Shouted) -> None:
        self.shouts.append(message.text)

    @on
    def said(self, message: Said) -> None:
        self.all.append(message.text)


async def say(bus, *texts):
    ours, theirs = trio.testing.memory_stream_pair()
    async with bus.running(), bus.connect(Side.CLIENT, theirs):
        for text in texts:
            line = json.dumps({"jsonrpc": "2.0", "method": "said", "params": {"text": text}})
            await ours.send_all(line.encode() + b"\n")
        await trio.testing.wait_all_tasks_blocked()


async def test_nothing_arrives_as_a_subclass_that_inherits_its_topic():
    class ListsTheSubclass(Protocol):
        messages = (Said, Shouted)

    for protocol in (Protocol(), ListsTheSubclass()):
        first, last = Notes(), Notes()
        await say(Bus([first, Recognises(), last], protocol), "a", "B")
        assert (first.shouts, last.shouts) == ([], ["B"])
        assert first.all == last.all == ["a", "B"]


async def test_a_protocol_may_route_a_kind_past_a_middleware():
    spared, other = Notes(), Notes()

    class Spares(Protocol):
        def reaches(self, kind, middleware):
            return not (kind is Shouted and middleware is spared)

    await say(Bus([Recognises(), spared, other], Spares()), "a", "B")
    assert (spared.all, other.all) == (["a"], ["a", "B"])


@pytest.mark.parametrize(("enforcing", "passed"), [(True, []), (False, ["a"])])
async def test_a_guard_fails_closed_only_while_it_is_enforcing(enforcing, passed):
    class Faulty(Middleware):
        guard = True

        @on
        def said(self, message: Said) -> None:
            self.enforcing = enforcing
            raise KeyError

    last = Notes()
    await say(Bus([Faulty(), last]), "a")
    assert last.all == passed
