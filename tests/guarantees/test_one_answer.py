"""Every request gets exactly one answer, its own, under its own id."""

import collections
from typing import Any

import trio
from hypothesis import given
from hypothesis import strategies as st

from agyproxy import AGENT, Middleware, Prompt, Request, RpcError, UntypedRequest, on
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate
from tests.guarantees.strategies import ids, seeds


class Meddles(Middleware):
    """Repeats, abandons, refuses or delays a request, as the request itself says."""

    @on
    async def any_request(self, request: UntypedRequest, forward):
        match request.params["do"]:
            case "repeat":
                await forward(request)
            case "abandon":
                with trio.move_on_after(1):
                    await forward(request)
            case "refuse":
                raise RpcError("No.")
            case "delay":
                await trio.sleep(2)
            case "ask":
                await self.request(UntypedRequest(method="_x/own", toward=request.toward))
        return await forward(request)


def echo(peer):
    """Answer everything that waits with its own params."""
    for frame in peer.received:
        if frame.get("method", "").startswith("_x") and not frame.get("answered"):
            frame["answered"] = True
            peer.answer(frame, frame.get("params"))


steps = st.tuples(
    st.sampled_from(["editor", "agent"]),
    ids,
    st.sampled_from(["pass", "repeat", "abandon", "refuse", "delay", "ask"]),
) | st.sampled_from(["wait", "echo", "kill"])


@given(seed=seeds, script=st.lists(steps, max_size=14))
@on_mock_clock
async def test_every_request_gets_its_own_answer_once(seed, script):
    async with simulate(Meddles(), agent=(agent := ScriptedAgent())) as editor:
        peers = {"editor": editor, "agent": agent}
        asked = {"editor": [], "agent": []}
        for number, step in enumerate([*script, *["wait", "echo"] * 4]):
            if step == "wait":
                await trio.sleep(3)
            elif step == "echo":
                echo(editor)
                echo(agent)
                await editor.idle()
            elif step == "kill":
                await editor.idle()
                await editor.kill_agent()
                asked["agent"].clear()
                agent.received.clear()
                await trio.sleep(3)
                await editor.set_mode("any")
            else:
                who, request_id, what = step
                request_id = f"{request_id}!" if who == "editor" else request_id
                asked[who].append((request_id, number))
                params = {"do": what, "number": number}
                peers[who].write({"id": request_id, "method": "_x/echo", "params": params})

        for who, peer in peers.items():
            answers = [f for f in peer.received if "method" not in f]
            answers = [f for f in answers if who == "agent" or isinstance(f["id"], str)]
            got = collections.Counter(repr(frame["id"]) for frame in answers)
            assert got == collections.Counter(repr(each) for each, _ in asked[who])
            for frame in answers:
                assert "error" in frame or (frame["id"], frame["result"]["number"]) in asked[who]


class TakesTheId(Middleware):
    """Leaves an abandoned request under the editor's id, so that the real one needs another."""

    @on
    async def any_request(self, request: UntypedRequest, forward):
        with trio.move_on_after(1):
            await forward(request)
        return await forward(request)


@given(seed=seeds, id=st.sampled_from([7, "7"]))
@on_mock_clock
async def test_a_cancel_request_follows_a_changed_id(seed, id):
    async with simulate(TakesTheId(), agent=(agent := ScriptedAgent())) as editor:
        editor.write({"id": id, "method": "_x/slow"})
        first, second = await agent.next("_x/slow"), await agent.next("_x/slow")
        assert first["id"] == id != second["id"]
        assert type(second["id"]) is type(id)
        assert (await agent.next("$/cancel_request"))["params"] == {"requestId": id}

        editor.notify("$/cancel_request", {"requestId": id})

        assert (await agent.next("$/cancel_request"))["params"] == {"requestId": second["id"]}
        agent.answer(first, "stale")
        agent.refuse(second, "Cancelled", code=-32800)
        assert (await editor.answer_to(id))["error"]["code"] == -32800


class Stalls(Middleware):
    @on
    async def any_request(self, request: Request[Any], forward):
        if request.toward is AGENT and request.method == "_x/stall":
            await trio.sleep_forever()
        return await forward(request)


@on_mock_clock
async def test_a_request_that_never_left_is_cancelled_here():
    async with simulate(Stalls(), agent=(agent := ScriptedAgent())) as editor:
        id = editor.start("_x/stall")
        editor.notify("$/cancel_request", {"requestId": id})
        assert (await editor.answer_to(id))["error"]["code"] == -32800
        assert len(agent.received) == 2


@on_mock_clock
async def test_requests_are_answered_when_the_editor_hangs_up():
    async with simulate(Stalls(), agent=ScriptedAgent()) as editor:
        held, sent = editor.start("_x/stall"), editor.start("_x/slow")
    assert trio.current_time() < 4
    assert (await editor.answer_to(held))["error"]["code"] == -32800
    assert "shutting down" in (await editor.answer_to(sent))["error"]["message"]


@on_mock_clock
async def test_an_abandoned_prompt_is_cancelled_at_the_agent():
    class Impatient(Middleware):
        @on
        async def prompt(self, request: Prompt, forward):
            with trio.move_on_after(5):
                return await forward(request)
            raise RpcError("Too slow.")

    async with simulate(Impatient(), agent=(agent := ScriptedAgent())) as editor:
        assert (await editor.prompt("hi")).error["message"] == "Too slow."
        await agent.next("session/cancel")
        session = editor.proxy.view.sessions["s1"]
        assert session.busy
        agent.end_turn(await agent.next("session/prompt"), "cancelled")
        await session.settled()
