"""A slow reader slows the writer, and a bad line costs only itself."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agyproxy.bus.frames import MAX_DEPTH, MAX_LINE_BYTES
from agyproxy.bus.reader import MAX_REQUESTS_IN_FLIGHT
from agyproxy.testing import (
    AGYPROXY,
    SIMULATED_KERNEL,
    ScriptedAgent,
    on_mock_clock,
    simulate,
    spawned,
)
from tests.guarantees.strategies import seeds

DEEP = b"[" * 100_000 + b"]" * 100_000


@settings(max_examples=5)
@given(seed=seeds, size=st.integers(2000, 50_000))
@on_mock_clock
async def test_a_stalled_editor_stalls_the_agent_and_loses_nothing(seed, size):
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        editor.pause_reading()
        chunks = [f"{number:0{size}}".replace("0", ".") for number in range(4_000_000 // size)]
        agent.say(*chunks)
        await editor.idle()
        taken = sum(len(each.frame.line) for each in editor.traffic.crossings if each.inbound)
        assert taken < 1_500_000

        editor.pause_reading(False)
        await editor.idle()
        assert editor.seen().text == "".join(chunks)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (lambda: b'"' + b"x" * MAX_LINE_BYTES + b'"', "longer than 64 MiB"),
        (lambda: DEEP, "nested too deeply"),
        (lambda: b'"\xff"', "not valid JSON"),
        (lambda: b'{"cut": "sho', "not valid JSON"),
    ],
    ids=["long", "deep", "binary", "cut"],
)
@on_mock_clock
async def test_a_bad_request_or_answer_is_an_error_and_the_stream_goes_on(payload, reason):
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        editor.write(b'{"jsonrpc":"2.0","id":"bad","method":"_x/a","params":%s}\n' % payload())
        assert reason in (await editor.answer_to("bad"))["error"]["message"]

        waiting = editor.start("_x/b")
        await agent.next("_x/b")
        agent.write(b'{"jsonrpc":"2.0","result":%s,"id":%d}\n' % (payload(), waiting))
        assert reason in (await editor.answer_to(waiting))["error"]["message"]

        assert await editor.set_mode("any") == {}


@pytest.mark.parametrize("line", [b"hello", b"[]", b"5", b'{"a": 1}', b'{"method": 5}'])
@on_mock_clock
async def test_junk_from_the_editor_gets_a_parse_error(line):
    async with simulate(agent=ScriptedAgent()) as editor:
        editor.write(line + b"\n")
        assert (await editor.answer_to(None))["error"]["code"] == -32700


@on_mock_clock
async def test_junk_from_the_agent_goes_to_the_log_as_valid_text():
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        agent.write(b"Opening in \xff existing browser session.\n")
        agent.write(b'{"jsonrpc":"2.0","method":"session/update","params":{"text":"secr\n')
        await editor.idle()
        assert editor.log == ["Opening in \ufffd existing browser session."]
        assert len(editor.received) == 2


@pytest.mark.parametrize("before", [b'{"jsonrpc":"2.0","method":"session/upd', b"Loading... "])
@on_mock_clock
async def test_a_message_glued_to_a_broken_line_is_not_lost(before):
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        await agent.next("session/prompt")
        answer = {"jsonrpc": "2.0", "id": reply.id, "result": {"stopReason": "end_turn"}}
        agent.write(before)
        agent.say("Whole.")
        agent.write(before + json.dumps(answer).encode() + b"\n")
        assert ((await reply).text, reply.stop_reason) == ("Whole.", "end_turn")


@on_mock_clock
async def test_requests_in_flight_have_a_limit():
    async with simulate(agent=ScriptedAgent()) as editor:
        ids = [editor.start("_x/never") for _ in range(MAX_REQUESTS_IN_FLIGHT + 1)]
        assert "unanswered" in (await editor.answer_to(ids[-1]))["error"]["message"]


@pytest.mark.parametrize("depth", [MAX_DEPTH - 10, MAX_DEPTH, 990, 1020])
async def test_deep_nesting_passes_or_is_refused_but_never_ends_the_proxy(depth, tmp_path):
    deep = b"[" * depth + b"]" * depth
    command = (*AGYPROXY, "--record", tmp_path / "recording", "--", *SIMULATED_KERNEL)
    async with spawned(*command) as editor:
        params = b'{"sessionId":"%s","prompt":[{"type":"text","text":"sleep 0"}],"_meta":{"x":%s}}'
        params %= editor.session_id.encode(), deep
        # An id of null can't be kept, so the request has to be encoded anew.
        editor.write(
            b'{"jsonrpc":"2.0","id":null,"method":"session/prompt","params":%s}\n' % params
        )
        answer = await editor.answer_to(None)
        if depth < MAX_DEPTH:
            assert answer["result"]["stopReason"] == "end_turn"
        else:
            assert "nested too deeply" in answer["error"]["message"]
        assert (await editor.prompt("hi")).text == "hi"
    assert not any("failed" in line for line in editor.log)
